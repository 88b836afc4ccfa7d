/* One {"metric": ..., "value": ...} line for each figure. A name is the figure's path in
 * report.json, with a row's own name in place of its index, so that it is the same in every run. */
#include "format.h"
#include "json.h"
#include "map.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MAX_KEYS 4

/* The lists that are printed, by the fields that name a row. */
static const struct list {
    const ProtobufCMessageDescriptor *type;
    const char *keys[MAX_KEYS];
} lists[] = {
    {&rw__finding__descriptor, {"kind"}},
    {&rw__metric__descriptor, {"name"}},
    {&rw__host_report__descriptor, {"name"}},
    {&rw__interface_report__descriptor, {"name"}},
    {&rw__rank_report__descriptor, {"rank"}},
    {&rw__traffic_report__descriptor, {"op", "group", "size_bytes"}},
    {&rw__group_fit__descriptor, {"group", "ops"}},
    {&rw__time_report__descriptor, {"kind", "name"}},
    {&rw__layer_report__descriptor, {"name"}},
    {&rw__tensor_report__descriptor, {"role", "name"}},
    {&rw__scalar_report__descriptor, {"name"}},
    {&rw__kernel_report__descriptor, {"name"}},
    {&rw__fleet_loss__descriptor, {"kind", "cause"}},
};

/* What only points elsewhere, repeats another figure, or is too fine to follow from run to run. */
static const char *const skipped[] = {"schema",  "attempt", "pid",     "id",        "parent",
                                      "depth",   "views",   "live",    "call_tree", "spread",
                                      "longest", "forward", "backward"};

struct writer {
    const Rw__Report *report;
    FILE *out;
    struct rw_map rows; /* how often each name has come */
};

static void put_line(const struct writer *writer, const char *name, const char *value)
{
    fputs("{\"metric\": \"", writer->out);
    for (; *name; name++) {
        if (*name == '"' || *name == '\\')
            fputc('\\', writer->out);
        fputc((unsigned char)*name < ' ' ? '?' : *name, writer->out);
    }
    fprintf(writer->out, "\", \"value\": %s}\n", value);
}

static void put_count(const struct writer *writer, const char *group, const char *name,
                      size_t count)
{
    char *path = rw_format("%s.%s", group, name), *value = rw_format("%zu", count);
    put_line(writer, path, value);
    free(path);
    free(value);
}

/* NULL for what is neither text nor a finite number. The caller frees it. */
static char *say_value(ProtobufCType type, const void *value)
{
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
        return rw_strdup(*(char *const *)value);
    case PROTOBUF_C_TYPE_DOUBLE:
        return isfinite(*(const double *)value) ? rw_format("%.9g", *(const double *)value) : NULL;
    case PROTOBUF_C_TYPE_BOOL:
        return rw_format("%d", *(const protobuf_c_boolean *)value != 0);
    case PROTOBUF_C_TYPE_INT32:
        return rw_format("%" PRId32, *(const int32_t *)value);
    case PROTOBUF_C_TYPE_UINT32:
        return rw_format("%" PRIu32, *(const uint32_t *)value);
    case PROTOBUF_C_TYPE_UINT64:
        return rw_format("%" PRIu64, *(const uint64_t *)value);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
        return rw_format("%" PRId64, *(const int64_t *)value);
    default:
        return NULL;
    }
}

static const void *find_value(const ProtobufCMessage *message, const char *name,
                              ProtobufCType *type)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
    const char *value;
    if (!field || !rw_field_values(message, field, &value))
        return NULL;
    *type = field->type;
    return value;
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count && names[i]; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static void put_message(struct writer *writer, const char *path, const ProtobufCMessage *message,
                        const struct list *list);

static char *extend(char *path, const char *joint, char *part)
{
    char *longer = rw_format("%s%s%s", path, joint, part);
    free(path);
    free(part);
    return longer;
}

static void put_row(struct writer *writer, const char *path, const ProtobufCMessage *row,
                    const struct list *list)
{
    ProtobufCType type;
    const uint32_t *attempt = find_value(row, "attempt", &type);
    char *name = attempt && *attempt != writer->report->job->attempt
                     ? rw_format("attempts.%" PRIu32 ".%s", *attempt, path)
                     : rw_strdup(path);
    for (size_t i = 0; i < MAX_KEYS && list->keys[i]; i++) {
        const void *key = find_value(row, list->keys[i], &type);
        if (key)
            name = extend(name, ".", say_value(type, key));
    }
    uint64_t hash = rw_mix_text(0, name);
    uintptr_t count = (uintptr_t)rw_map_get(&writer->rows, hash) + 1;
    rw_map_put(&writer->rows, hash, (void *)count);
    if (count > 1)
        name = extend(name, "#", rw_format("%" PRIuPTR, count));
    put_message(writer, name, row, list);
    free(name);
}

/* The schema, which has no cycle, bounds the recursion. */
static void put_message(struct writer *writer, const char *path, const ProtobufCMessage *message,
                        const struct list *list)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const char *values;
        size_t count = rw_field_values(message, field, &values);
        if (!count || field->type == PROTOBUF_C_TYPE_STRING ||
            is_among(field->name, skipped, RW_COUNT_OF(skipped)) ||
            (list && is_among(field->name, list->keys, MAX_KEYS)))
            continue;
        char *name = message->descriptor == &rw__metric__descriptor
                         ? rw_strdup(path)
                         : rw_format("%s%s%s", path, *path ? "." : "", field->name);
        const ProtobufCMessage *const *messages = (const ProtobufCMessage *const *)values;
        char *value = NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            for (const struct list *own = lists; own < lists + RW_COUNT_OF(lists); own++)
                for (size_t j = 0; own->type == field->descriptor && j < count; j++)
                    put_row(writer, name, messages[j], own);
        } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            put_message(writer, name, messages[0], NULL);
        } else if ((value = say_value(field->type, values))) {
            put_line(writer, name, value);
        }
        free(value);
        free(name);
    }
}

void rw_render_metrics(const Rw__Report *report, FILE *out)
{
    struct writer writer = {.report = report, .out = out};
    for (size_t i = 0; i < RW_VERDICT_COUNT; i++)
        put_count(&writer, "verdict", rw_verdicts[i], strcmp(report->verdict, rw_verdicts[i]) == 0);
    size_t total = 0;
    for (int severity = RW_CRITICAL; severity >= RW_LOW; severity--) {
        size_t count = 0;
        for (size_t i = 0; i < report->n_findings; i++)
            count += rw_finding_counts(report->findings[i]) &&
                     rw_severity_parse(report->findings[i]->severity) == severity;
        put_count(&writer, "findings", rw_severity_names[severity], count);
        total += count;
    }
    put_count(&writer, "findings", "count", total);
    put_count(&writer, "gaps", "count", report->n_gaps);
    put_message(&writer, "", &report->base, NULL);
    rw_map_clear(&writer.rows, NULL);
}
