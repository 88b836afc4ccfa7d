#include "json_stream.h"
#include "top_source.h"
#include "words.h"

#include <string.h>
#include <sys/stat.h>

static char *text_of(struct rw_draft *draft, const struct rw_value *value)
{
    char *text = rw_draft_text(draft, "%s", rw_value_text(value, ""));
    rw_make_printable(text);
    return text;
}

static enum rw_json_choice choose(void *context, const char *key)
{
    (void)context;
    if (strcmp(key, "summary") == 0 || strcmp(key, "job") == 0)
        return RW_JSON_WHOLE;
    if (strcmp(key, "findings") == 0)
        return RW_JSON_ITEMS;
    return strcmp(key, "gaps") == 0 ? RW_JSON_STOP : RW_JSON_SKIP;
}

static void take_finding(struct rw_draft *draft, const struct rw_value *value)
{
    int severity = rw_severity_parse(rw_value_text(rw_value_get(value, "severity"), ""));
    if (severity < 0)
        return;
    Rw__Finding *finding =
        rw_draft_finding(draft, text_of(draft, rw_value_get(value, "kind")), severity);
    finding->title = text_of(draft, rw_value_get(value, "title"));
    finding->description = text_of(draft, rw_value_get(value, "description"));
    finding->suggestion = text_of(draft, rw_value_get(value, "suggestion"));
    finding->has_expected_speedup =
        rw_value_real(rw_value_get(value, "expected_speedup"), &finding->expected_speedup);
}

static bool take(void *context, const char *key, const struct rw_value *value)
{
    struct rw_draft *draft = context;
    Rw__JobReport *job = draft->report->job;
    if (strcmp(key, "summary") == 0) {
        draft->report->summary = text_of(draft, value);
    } else if (strcmp(key, "job") == 0) {
        job->id = text_of(draft, rw_value_get(value, "id"));
        job->exit_status = (int32_t)rw_value_count(rw_value_get(value, "exit_status"), 255, -1);
        job->has_exit_status = job->exit_status >= 0;
    } else {
        take_finding(draft, value);
    }
    return true;
}

bool rw_top_read_verdict(const char *path, struct rw_draft *draft)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    struct rw_input input = {0};
    bool sound = rw_input_open(&input, path) &&
                 rw_json_read(&input, (struct rw_json_reader){choose, take, draft}) &&
                 !input.cut_off;
    rw_input_close(&input);
    return sound && draft->report->summary;
}
