/* rankwatch diff */
#include "commands.h"
#include "comparison.h"
#include "diff_text.h"
#include "json.h"
#include "output.h"
#include "replay.h"
#include "say.h"

#include <string.h>

struct side {
    char *recording;
    struct rw_draft draft;
    struct rw_sampler *sampler;
};

static bool read_side(struct side *side, const char *folder, struct rw_compared *compared)
{
    if (!rw_replay(side->recording, NULL, &side->draft))
        return false;
    side->sampler = rw_sampler_create(side->draft.report->job->imported);
    struct rw_model *model =
        rw_replay_model(side->recording, rw_sampler_listener(side->sampler), false);
    if (!model)
        return false;
    *compared =
        (struct rw_compared){folder, side->draft.report, rw_sampler_finish(side->sampler, model)};
    rw_model_destroy(model);
    return true;
}

static int deliver(const struct rw_options *options, const Rw__Diff *diff)
{
    if (strcmp(options->format->name, "json") == 0)
        rw_render_message(&diff->base, stdout);
    else
        rw_render_diff(diff, stdout);
    if (!rw_flush_stdout())
        return RW_EXIT_USAGE;
    return diff->severity && rw_severity_parse(diff->severity) >= options->fail_on;
}

int rw_command_diff(const struct rw_options *options)
{
    struct side sides[2] = {{0}};
    struct rw_compared runs[2];
    bool read = true;
    for (int i = 0; i < 2; i++) {
        rw_draft_init(&sides[i].draft);
        read = read && (sides[i].recording = rw_replay_find(options->operands[i]));
    }
    for (int i = 0; i < 2; i++)
        read = read && read_side(&sides[i], options->operands[i], &runs[i]);

    struct rw_draft draft;
    rw_draft_init(&draft);
    int status = read ? deliver(options, rw_compare(runs, &draft)) : RW_EXIT_USAGE;
    rw_draft_clear(&draft);
    for (int i = 0; i < 2; i++) {
        rw_sampler_destroy(sides[i].sampler);
        rw_draft_clear(&sides[i].draft);
        free(sides[i].recording);
    }
    return status;
}
