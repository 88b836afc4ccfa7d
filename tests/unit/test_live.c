#include "findings.h"
#include "live.h"

#include <stdio.h>
#include <unistd.h>

static Rw__Finding *add(struct rw_draft *draft, const char *kind, int32_t rank, const char *cause)
{
    Rw__Finding *finding = rw_draft_finding(draft, kind, RW_MEDIUM);
    finding->title = finding->description = finding->suggestion =
        rw_draft_text(draft, "'$(exit 1)`");
    finding->cause = rw_draft_text(draft, "%s", cause);
    RW_APPEND(draft, finding, ranks, rank);
    return finding;
}

static void the_command_gets_each_finding_once(void **state)
{
    (void)state;
    char path[] = "/tmp/rankwatch-test-XXXXXX";
    int fd = mkstemp(path);
    assert_true(fd >= 0);
    char *command = rw_format("cat >> %s", path);
    struct rw_options options = {.on_finding = command};
    struct rw_live *live = rw_live_create(&options, strrchr(path, '-'), &(struct rw_key){0},
                                          (uint8_t[RW_CURVE_BYTES]){0});

    struct rw_draft early, late;
    rw_draft_init(&early);
    rw_draft_init(&late);
    rw_live_finding(live, add(&early, "straggler", 1, "unknown"));
    rw_live_finding(live, add(&early, "divergence", 2, "gradient"));
    late.report->verdict = rw_draft_text(&late, "findings");
    add(&late, "straggler", 1, "compute");
    add(&late, "divergence", 2, "parameter");
    add(&late, "divergence", 2, "gradient");
    add(&late, "bottleneck", 0, "cpu");
    rw_live_update(live, NULL, 0);
    rw_live_finish(live, late.report);

    char got[4096] = "";
    assert_true(read(fd, got, sizeof(got) - 1) > 0);
    assert_says(got, "\"number\":1,\"kind\":\"straggler\"");
    assert_says(got, "\"title\":\"'$(exit 1)`\"");
    assert_says(got, "\"cause\":\"parameter\"");
    assert_null(strstr(got, "\"number\":4"));
    close(fd);
    unlink(path);
    free(command);
    rw_draft_clear(&early);
    rw_draft_clear(&late);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_command_gets_each_finding_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
