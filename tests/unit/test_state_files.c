/* Measuring and deleting a job's folder. */
#include "files.h"
#include "folders.h"
#include "unit.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#define FILE_BYTES (1 << 20)

static char folder[] = "/tmp/rankwatch-files-XXXXXX";

static int set_up(void **state)
{
    (void)state;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int tear_down(void **state)
{
    (void)state;
    rw_tree_remove(folder);
    return 0;
}

static void fill(const char *place)
{
    static uint8_t data[FILE_BYTES];
    assert_int_equal(rw_make_folders(place), 0);
    assert_int_equal(
        rw_file_save(rw_format("%s/file", place), (ProtobufCBinaryData){sizeof(data), data}), 0);
}

/* The tree has one such file of its own. */
static void measure_and_remove(const char *tree)
{
    assert_in_range(rw_tree_bytes(tree), FILE_BYTES, 2 * FILE_BYTES - 1);
    rw_tree_remove(tree);
}

/* In a namespace, so that the mounts end with the test. */
static void mount_memory(const char *place)
{
    assert_int_equal(rw_make_folders(place), 0);
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("test", place, "tmpfs", 0, NULL) < 0)
        skip();
}

static void a_link_is_not_followed(void **state)
{
    (void)state;
    fill("outside");
    fill("job/journal");
    assert_int_equal(symlink("../outside", "job/link"), 0);
    measure_and_remove("job");
    assert_int_equal(access("job", F_OK), -1);
    assert_int_equal(access("outside/file", F_OK), 0);
    assert_int_equal(rw_tree_bytes("job"), 0);
}

static void another_file_system_is_left_alone(void **state)
{
    (void)state;
    mount_memory("job/mounted");
    fill("job/mounted");
    fill("job/journal");
    measure_and_remove("job");
    assert_int_equal(access("job/journal", F_OK), -1);
    assert_int_equal(access("job/mounted/file", F_OK), 0);
    assert_int_equal(umount("job/mounted"), 0);
}

static void an_overlay_of_two_file_systems_is_one(void **state)
{
    (void)state;
    mount_memory("lower");
    mount_memory("top");
    assert_true(!rw_make_folders("top/upper") && !rw_make_folders("top/work") &&
                !rw_make_folders("both"));
    bool mounted = mount("test", "both", "overlay", 0,
                         "lowerdir=lower,upperdir=top/upper,workdir=top/work,xino=off") == 0;
    if (mounted) {
        fill("both/job/journal");
        measure_and_remove("both/job");
        assert_int_equal(access("both/job", F_OK), -1);
        assert_int_equal(umount("both"), 0);
    }
    assert_true(umount("lower") == 0 && umount("top") == 0);
    if (!mounted)
        skip();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_link_is_not_followed),
        cmocka_unit_test(another_file_system_is_left_alone),
        cmocka_unit_test(an_overlay_of_two_file_systems_is_one),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
