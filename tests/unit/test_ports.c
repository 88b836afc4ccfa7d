#include "ports.h"
#include "unit.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static char folder[] = "/tmp/rankwatch-ports-XXXXXX";

/* Makes the file, and the folders above it. */
static void put(const char *name, const char *text)
{
    char *path = rw_format("%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
    free(path);
}

static void counters_become_bytes_since_the_last_sample(void **state)
{
    (void)state;
    put("mlx5_0/ports/1/rate", "200 Gb/sec (4X HDR)\n");
    put("mlx5_0/ports/1/gid_attrs/ndevs/0", "ens1\n");
    put("mlx5_0/ports/1/counters/port_xmit_data", "1000\n");
    put("mlx5_0/ports/1/counters/port_rcv_data", "9000\n");
    put("mlx5_0/ports/1/counters/symbol_error", "7\n");
    put("mlx5_0/ports/1/counters/link_downed", "N/A (no PMA)\n");
    put("mlx5_1/ports/2/rate", "nan\n");
    struct rw_ports ports = {0};
    rw_ports_sample(&ports, folder);
    const Rw__LinkSample *busy = &ports.list[0].sample, *idle = &ports.list[1].sample;
    assert_int_equal(ports.count, 2);
    assert_string_equal(ports.list[0].interface, "ens1");
    assert_string_equal(busy->name, "");

    put("mlx5_0/ports/1/rate", "2.5 Gb/sec (1X SDR)\n");
    put("mlx5_0/ports/1/counters/port_xmit_data", "5000001000\n");
    put("mlx5_0/ports/1/counters/port_rcv_data", "12\n");
    put("mlx5_0/ports/1/counters/symbol_error", "10\n");
    put("mlx5_0/ports/1/counters/port_rcv_errors", "2\n");
    put("mlx5_0/ports/1/counters/port_xmit_wait", "99\n");
    rw_ports_sample(&ports, folder);
    assert_string_equal(busy->name, "mlx5_0:1");
    assert_true(busy->rdma);
    assert_int_equal(busy->speed_bits, 2500000000);
    assert_int_equal(busy->sent_bytes, 20000000000);
    assert_int_equal(busy->received_bytes, 0); /* it was reset */
    assert_int_equal(busy->errors, 5);
    assert_int_equal(busy->wait_ticks, 99);
    assert_string_equal(idle->name, "");

    put("mlx5_1/ports/2/counters/port_rcv_data", "1\n");
    rw_ports_sample(&ports, folder);
    assert_string_equal(busy->name, "");
    assert_string_equal(idle->name, "mlx5_1:2");
    assert_int_equal(idle->speed_bits, 0);
    rw_ports_clear(&ports);
}

static void a_host_without_adapters_has_no_ports(void **state)
{
    (void)state;
    char *missing = rw_format("%s/none", folder);
    struct rw_ports ports = {0};
    rw_ports_sample(&ports, missing);
    assert_int_equal(ports.count, 0);
    free(missing);
}

static int make_folder(void **state)
{
    (void)state;
    return !mkdtemp(folder);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

static int remove_folder(void **state)
{
    (void)state;
    return nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counters_become_bytes_since_the_last_sample),
        cmocka_unit_test(a_host_without_adapters_has_no_ports),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
