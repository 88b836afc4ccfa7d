#include "hello.h"

#include "environment.h"
#include "kernel_files.h"
#include "pair.h"
#include "ports.h"
#include "processor.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_INTERFACES 64
#define MAX_LIST_BYTES 16384

const char *rw_own_host(void)
{
    static char name[HOST_NAME_MAX + 1];
    if (!*name && (gethostname(name, sizeof(name) - 1) < 0 || !*name))
        snprintf(name, sizeof(name), "unnamed");
    return rw_host_name(name);
}

static protobuf_c_boolean read_number(const char *variable, uint32_t *number)
{
    const char *text = variable ? getenv(variable) : NULL;
    if (!text || !isdigit((unsigned char)*text))
        return false;
    *number = (uint32_t)strtoul(text, NULL, 10);
    return true;
}

/* Slurm comes last, as the other launchers start their daemons through it. */
static void read_placement(Rw__ProbeHello *hello)
{
    static const struct {
        const char *rank, *ranks, *ranks_here, *hosts, *host_list;
    } launchers[] = {
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
         "OMPI_MCA_orte_num_nodes", NULL},
        {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", NULL, NULL},
        {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", NULL, NULL},
        {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, "SLURM_STEP_NUM_NODES",
         "SLURM_STEP_NODELIST"},
        {"SLURM_PROCID", "SLURM_NTASKS", NULL, "SLURM_NNODES", "SLURM_NODELIST"},
    };
    for (size_t i = 0; i < RW_COUNT_OF(launchers) && !hello->has_ranks; i++) {
        hello->has_ranks = hello->has_rank = read_number(launchers[i].rank, &hello->rank) &&
                                             read_number(launchers[i].ranks, &hello->ranks);
        if (!hello->has_ranks)
            continue;
        hello->has_ranks_here = read_number(launchers[i].ranks_here, &hello->ranks_here);
        hello->has_hosts = read_number(launchers[i].hosts, &hello->hosts);
        char *list = launchers[i].host_list ? getenv(launchers[i].host_list) : NULL;
        hello->host_list = list && strlen(list) < MAX_LIST_BYTES ? list : NULL;
    }
}

static void read_network_setting(Rw__ProbeHello *hello, struct rw_arena *arena)
{
    static const char *const variables[] = {"OMPI_MCA_btl_tcp_if_include", "NCCL_SOCKET_IFNAME",
                                            "GLOO_SOCKET_IFNAME"};
    for (size_t i = 0; i < RW_COUNT_OF(variables) && !hello->network; i++) {
        char *value = getenv(variables[i]);
        if (value && *value && *value != '^' && strlen(value) < MAX_LIST_BYTES) {
            hello->network = value + (*value == '=');
            hello->network_variable = rw_arena_text(arena, variables[i]);
        }
    }
}

static bool spell(const struct sockaddr *address, char text[INET6_ADDRSTRLEN])
{
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (address->sa_family == AF_INET)
        return inet_ntop(AF_INET, &((const struct sockaddr_in *)address)->sin_addr, text,
                         INET6_ADDRSTRLEN);
    return address->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(six) &&
           inet_ntop(AF_INET6, six, text, INET6_ADDRSTRLEN);
}

/* Connecting a datagram socket picks a route, and sends nothing. */
static void find_source(const char *command, char source[INET6_ADDRSTRLEN])
{
    char host[INET6_ADDRSTRLEN];
    bool bracket = *command == '[';
    snprintf(host, sizeof(host), "%.*s", (int)strcspn(command + bracket, bracket ? "]" : ":"),
             command + bracket);
    struct sockaddr_storage address;
    socklen_t size = rw_parse_address(host, 1, &address);
    int fd = size ? socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0)
        return;
    if (connect(fd, (struct sockaddr *)&address, size) == 0 &&
        getsockname(fd, (struct sockaddr *)&address, &size) == 0)
        spell((struct sockaddr *)&address, source);
    close(fd);
}

static uint32_t count_prefix(const struct sockaddr *mask)
{
    bool four = mask->sa_family == AF_INET;
    const uint8_t *bytes = four ? (const void *)&((const struct sockaddr_in *)mask)->sin_addr
                                : (const void *)&((const struct sockaddr_in6 *)mask)->sin6_addr;
    uint32_t bits = 0;
    for (size_t i = 0; i < (four ? sizeof(struct in_addr) : sizeof(struct in6_addr)); i++)
        bits += (uint32_t)__builtin_popcount(bytes[i]);
    return bits;
}

static Rw__ProbeInterface *describe(const struct ifaddrs *one, struct rw_arena *arena)
{
    char folder[64], adapter[300];
    snprintf(folder, sizeof(folder), "/sys/class/net/%.*s", (int)strcspn(one->ifa_name, ":"),
             one->ifa_name);
    struct rw_line vendor = rw_first_line(folder, "device/vendor");
    snprintf(adapter, sizeof(adapter), "%s:%s", vendor.text,
             rw_first_line(folder, "device/device").text);
    Rw__ProbeInterface interface = RW__PROBE_INTERFACE__INIT;
    interface.name = rw_arena_text(arena, one->ifa_name);
    interface.up = (one->ifa_flags & IFF_RUNNING) != 0;
    interface.adapter = rw_arena_text(arena, *vendor.text ? adapter : "virtual");
    interface.gb_s = strtod(rw_first_line(folder, "speed").text, NULL) / 8000;
    interface.has_gb_s = interface.gb_s > 0;
    return rw_arena_copy(arena, &interface, sizeof(interface));
}

/* Each address, and then each interface that is down, with or without one. */
static void read_interfaces(Rw__ProbeHello *hello, const char *command, struct rw_arena *arena)
{
    char source[INET6_ADDRSTRLEN] = "", text[INET6_ADDRSTRLEN];
    find_source(command, source);
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return;
    hello->interfaces = rw_arena_alloc(arena, MAX_INTERFACES * sizeof(Rw__ProbeInterface *));
    for (int down = 0; down < 2; down++) {
        for (const struct ifaddrs *one = all; one && hello->n_interfaces < MAX_INTERFACES;
             one = one->ifa_next) {
            bool addressed = one->ifa_addr && one->ifa_netmask && spell(one->ifa_addr, text);
            if (down ? addressed || (one->ifa_flags & IFF_RUNNING) : !addressed)
                continue;
            Rw__ProbeInterface *interface = describe(one, arena);
            hello->interfaces[hello->n_interfaces++] = interface;
            if (!addressed)
                continue;
            interface->address = rw_arena_text(arena, text);
            interface->has_prefix_bits = interface->has_reaches_command = true;
            interface->prefix_bits = count_prefix(one->ifa_netmask);
            interface->reaches_command = strcmp(text, source) == 0;
        }
    }
    freeifaddrs(all);
}

/* The files read as "4: ACTIVE" and "200 Gb/sec (4X HDR)". */
static void read_rdma(Rw__ProbeHello *hello, struct rw_arena *arena)
{
    glob_t found = {0};
    if (glob(RW_PORTS_FOLDER "/*/ports/*", 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (strstr(rw_first_line(found.gl_pathv[i], "state").text, "ACTIVE"))
                hello->rdma_gb_s += strtod(rw_first_line(found.gl_pathv[i], "rate").text, NULL) / 8;
        char text[200];
        snprintf(text, sizeof(text), "%zu ports of %s", found.gl_pathc,
                 rw_first_line(found.gl_pathv[0], "../../hca_type").text);
        hello->rdma = rw_arena_text(arena, text);
        hello->has_rdma_gb_s = true;
    }
    globfree(&found);
}

/* A scheduler hides GPUs by the variable, or by refusing their devices. */
static char *read_gpu_view(struct rw_arena *arena)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    unsigned allowed = 0;
    char text[256];
    for (unsigned i = 0; i < RW_MAX_PROBED_GPUS; i++) {
        snprintf(text, sizeof(text), "/dev/nvidia%u", i);
        allowed |= (unsigned)(access(text, R_OK | W_OK) == 0) << i;
    }
    snprintf(text, sizeof(text), "%x %.200s", allowed, visible ? visible : "all");
    return rw_arena_text(arena, text);
}

Rw__ProbeHello *rw_hello(const char *command, int port, struct rw_arena *arena)
{
    Rw__ProbeHello hello = RW__PROBE_HELLO__INIT;
    struct rw_processor processor;
    rw_processor_survey(&processor);
    struct rw_line boot = rw_first_line("/proc/sys/kernel/random", "boot_id");
    hello.host = rw_arena_text(arena, rw_own_host());
    hello.machine = rw_arena_text(arena, *boot.text ? boot.text : hello.host);
    hello.processor = rw_arena_text(arena, processor.model);
    hello.cores = processor.cores;
    hello.port = (uint32_t)port;
    hello.gpu_view = read_gpu_view(arena);
    hello.has_gpu_driver = hello.gpu_driver = access("/dev/nvidiactl", F_OK) == 0;
    read_placement(&hello);
    read_network_setting(&hello, arena);
    read_interfaces(&hello, command, arena);
    read_rdma(&hello, arena);
    return rw_arena_copy(arena, &hello, sizeof(hello));
}
