/* The agent's samples of threads, control groups, counters and the host. */
#include "host.h"
#include "unit.h"
#include "usage.h"

#include <ftw.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGES 200
#define THREADS 40
#define SAMPLES 100

static char folder[] = "/tmp/rankwatch-usage-XXXXXX";

static void put(const char *name, const char *text)
{
    char *path = rw_format("%s/%s", folder, name);
    for (char *slash = path + sizeof(folder); (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
    free(path);
}

static void put_mount(const char *root, const char *name, const char *rest)
{
    char *text = rw_format("1 0 8:1 / / rw - ext4 /dev/sda rw\n"
                           "2 1 0:9 %s %s/%s rw shared:4 - %s\n",
                           root, folder, name, rest);
    put("self/mountinfo", text);
    free(text);
}

static void version_2_limits_count_wherever_they_are_set(void **state)
{
    (void)state;
    put_mount("/", "v2", "cgroup2 cgroup2 rw");
    put("7/cgroup", "0::/pod/rank\n");
    put("v2/pod/rank/cpu.max", "max 100000\n");
    put("v2/pod/rank/memory.max", "max\n");
    put("v2/pod/cpu.max", "150000 100000\n");
    put("v2/pod/cpu.stat", "usage_usec 9\nnr_throttled 3\nthrottled_usec 1000\n");
    put("v2/pod/memory.max", "4194304\n");
    put("v2/pod/memory.high", "2097152\n");
    put("v2/pod/memory.pressure", "some avg10=0.00 total=50\nfull avg10=0.00 total=1\n");
    struct rw_cgroup cgroup = {0};
    struct rw_figures totals = {0};
    rw_cgroup_sample(&cgroup, folder, 7, RW_SECOND, &totals);
    put("v2/pod/cpu.stat", "usage_usec 9\nnr_throttled 4\nthrottled_usec 1700\n");
    put("v2/pod/memory.pressure", "some avg10=0.00 total=80\nfull avg10=0.00 total=1\n");
    rw_cgroup_sample(&cgroup, folder, 7, 2 * RW_SECOND, &totals);
    assert_int_equal(cgroup.quota_millicores, 1500);
    assert_int_equal(cgroup.memory_limit_kib, 2048);
    assert_int_equal(totals.of[RW_THROTTLED_NS], 700 * RW_US);
    assert_int_equal(totals.of[RW_GROUP_MEMORY_STALL_NS], 30 * RW_US);

    put("7/cgroup", "0::/other\n");
    put("v2/other/cpu.max", "20000 100000\n");
    put("v2/other/cpu.stat", "throttled_usec 99999\n");
    rw_cgroup_sample(&cgroup, folder, 7, 3 * RW_SECOND, &totals);
    assert_int_equal(cgroup.quota_millicores, 200);
    assert_int_equal(totals.of[RW_THROTTLED_NS], 700 * RW_US);
    rw_cgroup_clear(&cgroup);
}

static void version_1_is_read_as_a_container_mounts_it(void **state)
{
    (void)state;
    put_mount("/docker/1", "v1", "cgroup cgroup rw,cpu,cpuacct");
    put("8/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/1\n0::/\n");
    put("9/cgroup", "4:cpu,cpuacct:/docker/12\n");
    put("v1/cpu.cfs_quota_us", "25000\n");
    put("v1/cpu.cfs_period_us", "50000\n");
    put("v1/cpu.stat", "nr_periods 1\nthrottled_time 5\n");
    for (int pid = 8; pid <= 10; pid++) {
        struct rw_cgroup cgroup = {0};
        struct rw_figures totals = {0};
        rw_cgroup_sample(&cgroup, folder, pid, RW_SECOND, &totals);
        assert_int_equal(cgroup.quota_millicores, pid == 8 ? 500 : 0);
        assert_int_equal(rw_has_figure(&totals, RW_THROTTLED_NS), pid == 8);
        rw_cgroup_clear(&cgroup);
    }
}

static void a_host_has_only_the_figures_that_its_kernel_keeps(void **state)
{
    (void)state;
    put("stat", "cpu  10 1 4 70 5 0 0 10 0 0\ncpu0 1 2 3\n");
    put("meminfo", "MemTotal:  1000 kB\nMemFree: 1 kB\nMemAvailable:  300 kB\n");
    put("pressure/io", "some avg10=1.00 avg60=0.00 avg300=0.00 total=12\nfull total=3\n");
    struct rw_host_sampler sampler = {0};
    struct rw_arena arena = {0};
    const Rw__HostSample *sample = rw_host_sample(&sampler, folder, RW_SECOND, &arena);
    struct rw_figures figures = rw_figures_unpack(sample->figures);
    assert_int_equal(figures.known, 1 << RW_HOST_IO_STALL_NS | 1 << RW_HOST_CORE_NS |
                                        1 << RW_HOST_BUSY_NS | 1 << RW_HOST_STOLEN_NS);
    assert_int_equal(figures.of[RW_HOST_IO_STALL_NS], 12 * RW_US);
    assert_int_equal(figures.of[RW_HOST_CORE_NS], 100 * rw_tick_ns());
    assert_int_equal(figures.of[RW_HOST_BUSY_NS], 15 * rw_tick_ns());
    assert_int_equal(sample->available_kib, 300);
    rw_host_clear(&sampler);
    rw_arena_clear(&arena);
}

static void a_wait_is_sorted_by_state_and_function(void **state)
{
    (void)state;
    assert_int_equal(rw_sort_wait('D', "jbd2_log_wait_commit"), RW_STORAGE_GLANCES);
    assert_int_equal(rw_sort_wait('D', "0"), RW_STORAGE_GLANCES);
    assert_int_equal(rw_sort_wait('S', "request_wait_answer"), RW_STORAGE_GLANCES);
    assert_int_equal(rw_sort_wait('D', "mem_cgroup_handle_over_high"), RW_MEMORY_GLANCES);
    assert_int_equal(rw_sort_wait('D', "rwsem_down_write_slowpath"), RW_GLANCES);
    assert_int_equal(rw_sort_wait('S', "hrtimer_nanosleep"), RW_GLANCES);
    assert_int_equal(rw_sort_wait('T', "do_signal_stop"), RW_GLANCES);
}

static void touch_pages(void)
{
    size_t page = sysconf(_SC_PAGESIZE);
    char *pages =
        mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    madvise(pages, PAGES * page, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < PAGES; i++)
        ((volatile char *)pages)[i * page] = 1;
    munmap(pages, PAGES * page);
}

static pthread_barrier_t barrier;

static void *help(void *busy)
{
    if (busy) {
        pthread_setname_np(pthread_self(), "a) R 1 (b");
        touch_pages();
        while (rw_clock_ns(CLOCK_THREAD_CPUTIME_ID) < 50 * RW_MS)
            continue;
    }
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

static void the_busiest_of_many_threads_is_described(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, help, i == THREADS - 1 ? &barrier : NULL);
    pthread_barrier_wait(&barrier);
    struct rw_usage_sampler sampler = {0};
    struct rw_arena arena = {0};
    const Rw__Usage *usage = NULL;
    const Rw__ThreadSample *busiest = NULL;
    int id = getpid();
    for (int i = 0; i < SAMPLES; i++) {
        sampler.detailed_ns = 0;
        usage = rw_usage_sample(&sampler, id, &id, 1, &arena);
        rw_usage_glance(&sampler, (i + 1) * RW_SECOND);
        if (usage && usage->detail->helper && *usage->detail->helper->name == 'a')
            busiest = usage->detail->helper;
    }
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    assert_non_null(busiest);
    assert_string_equal(busiest->name, "a) R 1 (b");
    struct rw_figures figures = rw_figures_unpack(busiest->figures);
    assert_true(figures.of[RW_CPU_NS] >= 40 * RW_MS && figures.of[RW_MINOR_FAULTS] >= PAGES);
    assert_true(rw_has_figure(&figures, RW_SLEEPS) && rw_has_figure(&figures, RW_PREEMPTIONS));
    assert_true(usage->detail->threads > THREADS && usage->detail->caller->core_count > 0);
    figures = rw_figures_unpack(usage->detail->caller->figures);
    assert_int_equal(figures.of[RW_GLANCES], SAMPLES - 1);
    assert_int_equal(figures.of[RW_STORAGE_GLANCES], 0);
    rw_usage_clear(&sampler);
    rw_arena_clear(&arena);
}

/* Software events stand in for the processor's, which few test machines offer. The second does not
 * exist, and the last never happens. */
static const struct rw_counter_event events[RW_COUNTERS] = {
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
    {PERF_TYPE_SOFTWARE, 9999},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
    {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS}};

static int open_counter(void)
{
    struct perf_event_attr event = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof(event), .exclude_kernel = 1, .exclude_hv = 1};
    return (int)syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
}

static void counters_run_in_spells_and_yield_to_the_job(void **state)
{
    (void)state;
    int job_fd = open_counter();
    if (job_fd < 0)
        skip();
    close(job_fd);
    /* The job is a child, as this process holds the agent's own counters. */
    int orders[2], answers[2];
    char order;
    assert_int_equal(pipe(orders) | pipe(answers), 0);
    pid_t job = fork();
    if (job == 0) {
        close(orders[1]);
        while (read(orders[0], &order, 1) == 1) {
            if (order == 'c')
                open_counter();
            touch_pages();
            if (write(answers[1], "", 1) != 1)
                break;
        }
        _exit(0);
    }
    struct rw_counters counters = {0};
    struct rw_figures totals = {0};
    for (const char *next = "..........c.........."; *next; next++) {
        assert_int_equal(write(orders[1], next, 1) + read(answers[0], &order, 1), 2);
        rw_counters_sample(&counters, events, job, job, &totals);
    }
    close(orders[1]);
    assert_int_equal(totals.known, 1 << RW_COUNTED_NS | 1 << RW_CYCLES | 1 << RW_CACHE_MISSES);
    assert_in_range(totals.of[RW_CACHE_MISSES], 2 * PAGES, 3 * PAGES - 1);
    assert_int_equal(counters.count, 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_limits_count_wherever_they_are_set),
        cmocka_unit_test(version_1_is_read_as_a_container_mounts_it),
        cmocka_unit_test(a_host_has_only_the_figures_that_its_kernel_keeps),
        cmocka_unit_test(a_wait_is_sorted_by_state_and_function),
        cmocka_unit_test(the_busiest_of_many_threads_is_described),
        cmocka_unit_test(counters_run_in_spells_and_yield_to_the_job),
    };
    if (!mkdtemp(folder))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return failures;
}
