#include "draft.h"

#include "codec.h"
#include "words.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const rw_severity_names[RW_SEVERITY_COUNT] = {"low", "medium", "high", "critical"};

int rw_severity_parse(const char *name)
{
    for (int severity = 0; severity < RW_SEVERITY_COUNT; severity++)
        if (strcmp(name, rw_severity_names[severity]) == 0)
            return severity;
    return -1;
}

double rw_seconds(double ns)
{
    return round(ns) / RW_SECOND;
}

uint64_t rw_whole(double value)
{
    return (uint64_t)fmin(round(value), 0x1p62);
}

void rw_draft_init(struct rw_draft *draft)
{
    *draft = (struct rw_draft){0};
    draft->report = rw_draft_message(draft, &rw__report__descriptor);
    draft->report->schema = RW_REPORT_SCHEMA;
    draft->report->job = rw_draft_message(draft, &rw__job_report__descriptor);
}

void rw_draft_clear(struct rw_draft *draft)
{
    rw_arena_clear(&draft->arena);
    draft->report = NULL;
}

/* Stored text is as untrusted as any. The schema, which has no cycle, bounds the recursion. */
void rw_make_message_printable(ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        void **items = (void **)((char *)message + field->offset);
        size_t count = *items != NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            count = *(size_t *)((char *)message + field->quantifier_offset);
            items = *items;
        }
        for (size_t j = 0; items && j < count; j++) {
            if (field->type == PROTOBUF_C_TYPE_STRING)
                rw_make_printable(items[j]);
            else
                rw_make_message_printable(items[j]);
        }
    }
}

bool rw_draft_load(struct rw_draft *draft, ProtobufCBinaryData packed)
{
    Rw__Report *report = rw_unpack(&rw__report__descriptor, packed.data, packed.len, &draft->arena);
    if (!report || report->fleet) /* which is no job's, and has parts that must go together */
        return false;
    rw_make_message_printable(&report->base);
    /* rw_draft_grow() counts on the spare room that it leaves itself. */
    Rw__Gap **gaps = report->gaps;
    size_t gap_count = report->n_gaps;
    report->n_gaps = 0;
    for (size_t i = 0; i < gap_count; i++)
        RW_APPEND(draft, report, gaps, gaps[i]);
    draft->report = report;
    return true;
}

char *rw_draft_text(struct rw_draft *draft, const char *format, ...)
{
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = rw_arena_alloc(&draft->arena, size);
    vsnprintf(text, size, format, again);
    va_end(again);
    va_end(arguments);
    return text;
}

char *rw_draft_copy(struct rw_draft *draft, const char *text)
{
    return text ? rw_draft_text(draft, "%s", text) : NULL;
}

#define DATE_FORMAT "%Y-%m-%dT%H:%M:%SZ"

char *rw_draft_date(struct rw_draft *draft, int64_t unix_s)
{
    struct tm calendar;
    char date[32];
    return gmtime_r(&(time_t){unix_s}, &calendar) &&
                   strftime(date, sizeof(date), DATE_FORMAT, &calendar)
               ? rw_draft_text(draft, "%s", date)
               : NULL;
}

bool rw_read_date(const char *date, int64_t *unix_s)
{
    struct tm calendar = {0};
    if (!date || !strptime(date, DATE_FORMAT, &calendar))
        return false;
    *unix_s = timegm(&calendar);
    return true;
}

void *rw_draft_message(struct rw_draft *draft, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = rw_arena_alloc(&draft->arena, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

/* An array has room up to the next power of two. */
void *rw_draft_grow(struct rw_draft *draft, void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items;
    void *larger = rw_arena_alloc(&draft->arena, (count ? 2 * count : 1) * size);
    return count ? memcpy(larger, items, count * size) : larger;
}

Rw__Finding *rw_draft_finding(struct rw_draft *draft, const char *kind, enum rw_severity severity)
{
    Rw__Finding *finding = rw_draft_message(draft, &rw__finding__descriptor);
    finding->kind = rw_draft_text(draft, "%s", kind);
    finding->severity = rw_draft_text(draft, "%s", rw_severity_names[severity]);
    RW_APPEND(draft, draft->report, findings, finding);
    return finding;
}

void rw_draft_metric(struct rw_draft *draft, Rw__Finding *finding, const char *name, double value)
{
    Rw__Metric *metric = rw_draft_message(draft, &rw__metric__descriptor);
    metric->name = rw_draft_text(draft, "%s", name);
    metric->value = value;
    RW_APPEND(draft, finding, metrics, metric);
}

double rw_metric_of(const Rw__Finding *finding, const char *name)
{
    for (size_t i = 0; i < finding->n_metrics; i++)
        if (strcmp(finding->metrics[i]->name, name) == 0)
            return finding->metrics[i]->value;
    return NAN;
}

Rw__Gap *rw_draft_gap(struct rw_draft *draft, const char *kind, bool limits_verdict,
                      char *description)
{
    Rw__Gap *gap = rw_draft_message(draft, &rw__gap__descriptor);
    gap->kind = rw_draft_text(draft, "%s", kind);
    gap->description = description;
    gap->limits_verdict = limits_verdict;
    RW_APPEND(draft, draft->report, gaps, gap);
    return gap;
}
