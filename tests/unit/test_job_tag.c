#include "base.h"
#include "job_tag.h"
#include "unit.h"

#include <string.h>

#define VARIABLES(...) ((char *[]){__VA_ARGS__, NULL})
#define TAG(...) rw_job_identify(VARIABLES(__VA_ARGS__), NULL)
#define NAMED(...) rw_job_identify(VARIABLES(__VA_ARGS__), "mine")

#define STEP "SLURM_JOB_ID=77", "SLURM_STEP_NUM_TASKS=2"
#define MPIRUN "OMPI_COMM_WORLD_SIZE=2", "PMIX_NAMESPACE=1712521217"
#define TORCH "RANK=0", "WORLD_SIZE=4", "LOCAL_WORLD_SIZE=2", "MASTER_ADDR=head"
#define POD "KUBERNETES_SERVICE_HOST=cluster", "POD_NAMESPACE=team"

static void hosts_of_one_job_agree(void **state)
{
    (void)state;
    const struct {
        const char *name;
        struct rw_job_tag one, other;
    } cases[] = {
        {"slurm-77.3", TAG(STEP, "SLURM_STEP_ID=3", "SLURM_PROCID=0"),
         TAG(STEP, "SLURM_STEP_ID=3", "SLURM_PROCID=1", "PMIX_NAMESPACE=slurm.pmix.77.3")},
        /* mpirun's own host is in no step, and one that it reaches by ssh in no job. */
        {"slurm-77", TAG(MPIRUN, "SLURM_JOB_ID=77"), TAG(MPIRUN, STEP, "SLURM_STEP_ID=0")},
        {"slurm-77", TAG(MPIRUN, "SLURM_JOB_ID=77"), TAG(MPIRUN)},
        {"pmix-1712521217", TAG(MPIRUN, "PMIX_RANK=0"), TAG(MPIRUN, "PMIX_RANK=1")},
        {"torchrun-head-29500",
         TAG(TORCH, "MASTER_PORT=29500", "TORCHELASTIC_RUN_ID=none",
             "TORCHELASTIC_ERROR_FILE=/tmp/a/attempt_0/0/error.json"),
         TAG(TORCH, "MASTER_PORT=29500", "TORCHELASTIC_RUN_ID=none",
             "TORCHELASTIC_ERROR_FILE=/tmp/b/attempt_0/0/error.json")},
        /* An srun of one task for each host's torchrun. */
        {"slurm-77.0", TAG(TORCH, "SLURM_JOB_ID=77", "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=1"),
         TAG(TORCH, "SLURM_JOB_ID=77", "SLURM_STEP_ID=1", "SLURM_STEP_NUM_TASKS=1")},
        {"team.bert", TAG(POD, "HOSTNAME=bert-master-0"), TAG(POD, "HOSTNAME=bert-worker-12")},
        {"team.bert", TAG(POD, "HOSTNAME=bert-0", "JOB_COMPLETION_INDEX=0"),
         TAG(POD, "HOSTNAME=bert-1", "JOB_COMPLETION_INDEX=1")},
        {"team.bert", TAG(POD, "HOSTNAME=x7k2p", "JOB_NAME=bert"),
         TAG(POD, "HOSTNAME=q9d4m", "JOB_NAME=bert")},
        {"mine", NAMED(MPIRUN, "PMIX_RANK=0"), NAMED(MPIRUN, STEP, "PMIX_RANK=1")},
        {"mine", NAMED(MPIRUN, TORCH), NAMED(STEP, "SLURM_STEP_ID=0")},
    };
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        assert_string_equal(cases[i].one.name, cases[i].name);
        if (cases[i].one.launch != cases[i].other.launch)
            fail_msg("case %zu is two jobs", i);
    }
}

static void jobs_that_look_alike_differ(void **state)
{
    (void)state;
    const struct rw_job_tag cases[][2] = {
        {TAG(STEP, "SLURM_STEP_ID=0"), TAG(STEP, "SLURM_STEP_ID=1")},
        {TAG(STEP, "SLURM_CLUSTER_NAME=a"), TAG(STEP, "SLURM_CLUSTER_NAME=b")},
        {TAG(STEP, "SLURM_JOB_UID=1000"), TAG(STEP, "SLURM_JOB_UID=1001")},
        {TAG("SLURM_JOB_ID=1", "SLURM_STEP_ID=11"), TAG("SLURM_JOB_ID=11", "SLURM_STEP_ID=1")},
        {TAG(MPIRUN, "OMPI_MCA_orte_precondition_transports=a"),
         TAG(MPIRUN, "OMPI_MCA_orte_precondition_transports=b")},
        {NAMED(MPIRUN, "OMPI_MCA_orte_precondition_transports=a"),
         NAMED(MPIRUN, "OMPI_MCA_orte_precondition_transports=b")},
        {TAG(TORCH, "TORCHELASTIC_RUN_ID=none", "MASTER_PORT=1"),
         TAG(TORCH, "TORCHELASTIC_RUN_ID=none", "MASTER_PORT=2")},
        {TAG("TORCHELASTIC_RUN_ID=123", "MASTER_ADDR=a"),
         TAG("TORCHELASTIC_RUN_ID=123", "MASTER_ADDR=b")},
        {TAG(POD, "HOSTNAME=bert-worker-0"), TAG("POD_NAMESPACE=b", POD, "HOSTNAME=bert-worker-0")},
        {TAG(POD, "JOB_NAME=bert", "JOB_UID=a"), TAG(POD, "JOB_NAME=bert", "JOB_UID=b")},
        {TAG(POD, "HOSTNAME=trial-1"), TAG(POD, "HOSTNAME=trial-2")},
        {TAG("JOB_NAME=not-kubernetes"), TAG("JOB_NAME=not-kubernetes")},
    };
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++)
        if (cases[i][0].launch == cases[i][1].launch)
            fail_msg("case %zu is one job", i);

    char name[2 * RW_MAX_TEXT_BYTES] = "";
    memset(name, 'a', sizeof(name) - 1);
    uint64_t first = rw_job_identify(VARIABLES("A=1"), name).launch;
    name[sizeof(name) - 2] = 'b';
    assert_int_not_equal(rw_job_identify(VARIABLES("A=1"), name).launch, first);
}

/* As the agent of a rank with these variables sends it. */
static uint64_t launch_of(struct rw_job_tag tag, char *const *variables)
{
    char text[RW_TAG_TEXT_BYTES];
    rw_job_tag_format(&tag, text);
    assert_true(rw_job_tag_parse(&tag, text) && rw_job_tag_is_open(&tag));
    rw_job_refine(&tag, variables);
    return tag.launch;
}

static void launchers_under_one_name_differ_unless_their_ranks_meet_at_a_master(void **state)
{
    (void)state;
    const struct rw_job_tag cases[][2] = {
        {TAG(POD, "HOSTNAME=ray-worker-0"), TAG(POD, "HOSTNAME=ray-worker-1")},
        {TAG("SLURM_JOB_ID=77"), TAG("SLURM_JOB_ID=77")},
        {NAMED("A=1"), NAMED("A=1")},
    };
    for (size_t i = 0; i < RW_COUNT_OF(cases); i++) {
        struct rw_job_tag one = cases[i][0], other = cases[i][1];
        assert_int_equal(one.family, other.family);
        assert_int_not_equal(launch_of(one, VARIABLES(MPIRUN)),
                             launch_of(other, VARIABLES(MPIRUN)));
        assert_int_equal(launch_of(one, VARIABLES(MPIRUN)),
                         launch_of(one, VARIABLES(MPIRUN, STEP, "SLURM_STEP_ID=0")));
        assert_int_equal(launch_of(one, VARIABLES(TORCH)), launch_of(other, VARIABLES(TORCH)));
        assert_int_equal(launch_of(one, VARIABLES(MPIRUN, TORCH)),
                         launch_of(other, VARIABLES(MPIRUN, TORCH)));
    }
    struct rw_job_tag task = NAMED(STEP, "SLURM_STEP_ID=0");
    assert_int_not_equal(launch_of(task, VARIABLES(STEP, "SLURM_STEP_ID=0")),
                         launch_of(task, VARIABLES(STEP, "SLURM_STEP_ID=1")));
    assert_int_equal(launch_of(task, VARIABLES(STEP, "SLURM_STEP_ID=0", TORCH)),
                     launch_of(task, VARIABLES(STEP, "SLURM_STEP_ID=1", TORCH)));
}

static void a_restart_keeps_what_proves_it(void **state)
{
    (void)state;
    struct rw_job_tag first = TAG(STEP, "SLURM_STEP_ID=0");
    struct rw_job_tag again = TAG(STEP, "SLURM_STEP_ID=1", "SLURM_RESTART_COUNT=1");
    assert_true(again.family == first.family && again.requeues == 1);

    first = TAG(TORCH, "MASTER_PORT=1", "TORCHELASTIC_ERROR_FILE=/tmp/a/attempt_0/0/error.json");
    again = TAG(TORCH, "MASTER_PORT=2", "TORCHELASTIC_ERROR_FILE=/tmp/a/attempt_1/1/error.json");
    assert_true(first.launcher && again.launcher == first.launcher && first.elastic);
}

static void only_a_provisional_tag_is_refined_and_all_survive_as_text(void **state)
{
    (void)state;
    struct rw_job_tag tag = TAG("A=1"), copy, fixed = TAG(STEP, "SLURM_STEP_ID=0");
    uint64_t own = tag.launch;
    rw_job_refine(&tag, VARIABLES(MPIRUN));
    assert_int_equal(tag.launch, own);
    rw_job_refine(&tag, VARIABLES(TORCH));
    assert_int_equal(tag.launch, TAG(TORCH).launch);
    rw_job_refine(&fixed, VARIABLES(TORCH));
    assert_string_equal(fixed.source, "slurm");

    char text[RW_TAG_TEXT_BYTES];
    tag = rw_job_identify(VARIABLES("TORCHELASTIC_RESTART_COUNT=17"), "a,b:c\n");
    rw_job_tag_format(&tag, text);
    assert_true(rw_job_tag_parse(&copy, text));
    assert_string_equal(copy.name, "a,b:c\n");
    assert_true(copy.launch == tag.launch && copy.family == tag.family && copy.restarts == 17);
    assert_false(rw_job_tag_parse(&copy, "name,1,2:short"));
    assert_false(rw_job_tag_parse(&copy, ""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hosts_of_one_job_agree),
        cmocka_unit_test(jobs_that_look_alike_differ),
        cmocka_unit_test(launchers_under_one_name_differ_unless_their_ranks_meet_at_a_master),
        cmocka_unit_test(a_restart_keeps_what_proves_it),
        cmocka_unit_test(only_a_provisional_tag_is_refined_and_all_survive_as_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
