#include "findings.h"
#include "format.h"

/* Each rank has a host and a layer of its own, and computes the less the higher it is. */
static void make_job(struct rw_draft *draft, int ranks)
{
    rw_draft_init(draft);
    Rw__Report *report = draft->report;
    report->verdict = report->summary = rw_draft_text(draft, "findings");
    for (int i = 0; i < ranks; i++) {
        Rw__RankReport *rank = rw_draft_message(draft, &rw__rank_report__descriptor);
        rank->rank = i;
        rank->host = rw_draft_text(draft, "node%d", i);
        RW_SET(rank, compute_s, ranks - i);
        RW_APPEND(draft, report, ranks, rank);
        Rw__LayerReport *layer = rw_draft_message(draft, &rw__layer_report__descriptor);
        layer->name = layer->kind = rw_draft_text(draft, "block%d", i);
        RW_SET(layer, forward_s, i);
        RW_APPEND(draft, report, layers, layer);
    }
}

static Rw__Finding *add_finding(struct rw_draft *draft, const char *kind, enum rw_severity severity)
{
    Rw__Finding *finding = rw_draft_finding(draft, kind, severity);
    finding->title = finding->description = finding->suggestion = finding->kind;
    return finding;
}

static char *render(void (*format)(const Rw__Report *, FILE *), struct rw_draft *draft)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    format(draft->report, out);
    fclose(out);
    char *copy = rw_draft_text(draft, "%s", text);
    free(text);
    return copy;
}

static int count(const char *text, const char *part)
{
    int found = 0;
    for (; (text = strstr(text, part)); text++)
        found++;
    return found;
}

static void prometheus_is_bounded_and_keeps_the_culprit(void **state)
{
    (void)state;
    struct rw_draft draft;
    make_job(&draft, 4096);
    Rw__Finding *finding = add_finding(&draft, "straggler", RW_HIGH);
    RW_APPEND(&draft, finding, ranks, 4095);
    const char *text = render(rw_render_prometheus, &draft);
    assert_int_equal(count(text, "\nrankwatch_rank_time_seconds_total{"), 64);
    assert_int_equal(count(text, "\nrankwatch_layer_duration_seconds{"), 32);
    assert_says(text, "_culprit{rank=\"4095\",host=\"node4095\",kind=\"straggler\"} 1\n");
    assert_says(text, "{layer=\"block4095\",pass=\"forward\"} 4095\n");
    assert_says(text, "{use=\"compute\",stat=\"max\"} 4096\n");
    assert_null(strstr(text, "use=\"wait\""));
    rw_draft_clear(&draft);
}

static void several_jobs_share_each_family(void **state)
{
    (void)state;
    struct rw_draft draft;
    make_job(&draft, 2);
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    rw_render_prometheus_jobs(
        (struct rw_named_report[]){{"a", draft.report}, {"b\"", draft.report}}, 2, out);
    fclose(out);
    assert_says(text, "# TYPE rankwatch_job_ranks_seen gauge\n"
                      "rankwatch_job_ranks_seen{job_name=\"a\"} 0\n"
                      "rankwatch_job_ranks_seen{job_name=\"b\\\"\"} 0\n");
    free(text);
    rw_draft_clear(&draft);
}

static void metrics_keep_namesakes_and_launches_apart(void **state)
{
    (void)state;
    struct rw_draft draft;
    make_job(&draft, 3);
    draft.report->layers[1]->name = draft.report->layers[0]->name;
    draft.report->ranks[2]->attempt = 1;
    const char *text = render(rw_render_metrics, &draft);
    assert_says(text, "{\"metric\": \"layers.block0.forward_s\", \"value\": 0}\n");
    assert_says(text, "{\"metric\": \"layers.block0#2.forward_s\", \"value\": 1}\n");
    assert_says(text, "{\"metric\": \"attempts.1.ranks.2.compute_s\", \"value\": 1}\n");
    assert_null(strstr(text, "wait_s"));
    rw_draft_clear(&draft);
}

static void the_bottleneck_fails_no_job(void **state)
{
    (void)state;
    struct rw_draft draft;
    make_job(&draft, 1);
    add_finding(&draft, "bottleneck", RW_LOW);
    assert_false(rw_report_fails(draft.report, RW_LOW));
    assert_says(render(rw_render_metrics, &draft), "\"findings.count\", \"value\": 0}");
    add_finding(&draft, "straggler", RW_LOW);
    assert_true(rw_report_fails(draft.report, RW_LOW));
    assert_false(rw_report_fails(draft.report, RW_MEDIUM));
    rw_draft_clear(&draft);
}

static void the_text_gives_the_price_and_each_different_stack(void **state)
{
    (void)state;
    struct rw_draft draft;
    make_job(&draft, 1);
    Rw__Finding *finding = add_finding(&draft, "hang", RW_HIGH);
    assert_null(strstr(render(rw_render_text, &draft), "faster"));
    RW_SET(finding, expected_speedup, 1.191);
    finding->hang = rw_draft_message(&draft, &rw__hang_report__descriptor);
    for (int rank = 0; rank < 3; rank++) {
        Rw__HangCulprit *culprit = rw_draft_message(&draft, &rw__hang_culprit__descriptor);
        culprit->rank = rank;
        RW_APPEND(&draft, culprit, stack, rw_draft_text(&draft, "train.py:%d", rank / 2));
        RW_APPEND(&draft, finding->hang, culprits, culprit);
    }
    const char *text = render(rw_render_text, &draft);
    assert_says(text, "\n      without it the job would run 1.19x faster\n");
    assert_says(text, "stack of rank 2, innermost first:\n        train.py:1\n");
    assert_int_equal(count(text, "stack of rank"), 2);
    rw_draft_clear(&draft);
}

static void a_long_command_is_cut_between_characters(void **state)
{
    (void)state;
    struct rw_draft draft;
    make_job(&draft, 1);
    draft.report->job->command = rw_draft_text(&draft, "%998sx\xc3\xa9", "");
    assert_says(render(rw_render_text, &draft), " x\n");
    draft.report->sweep = rw_draft_message(&draft, &rw__sweep_report__descriptor);
    assert_says(render(rw_render_text, &draft), " x\n");
    rw_draft_clear(&draft);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prometheus_is_bounded_and_keeps_the_culprit),
        cmocka_unit_test(several_jobs_share_each_family),
        cmocka_unit_test(metrics_keep_namesakes_and_launches_apart),
        cmocka_unit_test(the_bottleneck_fails_no_job),
        cmocka_unit_test(the_text_gives_the_price_and_each_different_stack),
        cmocka_unit_test(a_long_command_is_cut_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
