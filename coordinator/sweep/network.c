/* Chooses the network that the pairs use, and each host's interface on it. */
#include "state.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <math.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define ADDRESS_BYTES 16
#define ITEM_BYTES 64

/* The networks of this many hosts are candidates for a guess. */
#define SAMPLED_HOSTS 4

struct subnet {
    int family;
    uint8_t bytes[ADDRESS_BYTES];
    unsigned bits;
};

static bool parse_address(const char *text, unsigned bits, struct subnet *subnet)
{
    *subnet = (struct subnet){.family = strchr(text, ':') ? AF_INET6 : AF_INET, .bits = bits};
    if (inet_pton(subnet->family, text, subnet->bytes) != 1 ||
        bits > (subnet->family == AF_INET ? 32U : 128U))
        return false;
    for (unsigned bit = bits; bit < 8 * ADDRESS_BYTES; bit++)
        subnet->bytes[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
    return true;
}

static bool parse_subnet(const char *item, struct subnet *subnet)
{
    char address[ITEM_BYTES], *end;
    const char *slash = strchr(item, '/');
    if (!slash || !isdigit((unsigned char)slash[1]))
        return false;
    snprintf(address, sizeof(address), "%.*s", (int)(slash - item), item);
    long bits = strtol(slash + 1, &end, 10);
    return !*end && parse_address(address, (unsigned)rw_min(bits, 1000), subnet);
}

/* Copies out the next item, and returns what follows it; NULL at the list's end. */
static const char *next_item(const char *list, char item[ITEM_BYTES])
{
    size_t length = strcspn(list, ",");
    snprintf(item, ITEM_BYTES, "%.*s", (int)length, list);
    return list[length] ? list + length + 1 : NULL;
}

bool rw_sweep_is_network(const char *list)
{
    struct subnet subnet;
    for (char item[ITEM_BYTES]; list;) {
        list = next_item(list, item);
        bool name = *item && strlen(item) < IF_NAMESIZE && !strpbrk(item, "/ ") &&
                    !parse_address(item, 0, &subnet);
        if (!name && !parse_subnet(item, &subnet))
            return false;
    }
    return true;
}

static bool is_usable(const Rw__ProbeInterface *interface)
{
    return interface->up && interface->address;
}

static bool matches(const Rw__ProbeInterface *interface, const char *item, bool by_prefix)
{
    struct subnet wanted, own;
    if (!parse_subnet(item, &wanted))
        return by_prefix ? *item && strncmp(interface->name, item, strlen(item)) == 0
                         : strcmp(interface->name, item) == 0;
    return parse_address(interface->address, wanted.bits, &own) && own.family == wanted.family &&
           memcmp(own.bytes, wanted.bytes, ADDRESS_BYTES) == 0;
}

/* With `list` NULL, its way to the command. A name may be the start of one, as it may for NCCL. */
static const Rw__ProbeInterface *find_interface(const Rw__ProbeHello *hello, const char *list)
{
    for (size_t i = 0; !list && i < hello->n_interfaces; i++)
        if (hello->interfaces[i]->address && hello->interfaces[i]->reaches_command)
            return hello->interfaces[i];
    for (char item[ITEM_BYTES]; list;) {
        list = next_item(list, item);
        for (int by_prefix = 0; by_prefix < 2; by_prefix++)
            for (size_t i = 0; i < hello->n_interfaces; i++)
                if (is_usable(hello->interfaces[i]) &&
                    matches(hello->interfaces[i], item, by_prefix))
                    return hello->interfaces[i];
    }
    return NULL;
}

/* Loopback and the bridges for containers have the same address on each host. */
static bool joins_most_hosts(const struct rw_sweep *sweep, const char *list)
{
    const char *first = NULL;
    size_t count = 0;
    RW_EACH_HOST (sweep, host) {
        const Rw__ProbeInterface *interface = find_interface(host->hello, list);
        if (!interface)
            continue;
        if (first && strcmp(first, interface->address) == 0)
            return false;
        first = first ? first : interface->address;
        count++;
    }
    return 2 * count > sweep->hosts.count;
}

static bool spell_subnet(const Rw__ProbeInterface *interface, char text[ITEM_BYTES])
{
    struct subnet subnet;
    char address[INET6_ADDRSTRLEN];
    return is_usable(interface) &&
           parse_address(interface->address, interface->prefix_bits, &subnet) &&
           inet_ntop(subnet.family, subnet.bytes, address, sizeof(address)) &&
           snprintf(text, ITEM_BYTES, "%s/%u", address, subnet.bits) > 0;
}

/* MPI and NCCL take the fastest network that they find, so one that beats the way to the command is
 * taken here too. */
static void guess(struct rw_sweep *sweep)
{
    double best_gb_s = 0;
    size_t sampled = (size_t)rw_min(SAMPLED_HOSTS, (int64_t)sweep->hosts.count);
    for (size_t i = 0; i < sampled; i++) {
        const Rw__ProbeInterface *usual = find_interface(sweep->hosts.items[i]->hello, NULL);
        best_gb_s = fmax(best_gb_s, usual ? usual->gb_s : 0);
    }
    for (size_t i = 0; i < sampled && sweep->hosts.count > 1; i++) {
        const Rw__ProbeHello *hello = sweep->hosts.items[i]->hello;
        for (size_t j = 0; j < hello->n_interfaces; j++) {
            const Rw__ProbeInterface *interface = hello->interfaces[j];
            char subnet[ITEM_BYTES];
            if (interface->gb_s > best_gb_s && spell_subnet(interface, subnet) &&
                joins_most_hosts(sweep, subnet)) {
                best_gb_s = interface->gb_s;
                sweep->network = rw_sweep_text(sweep, subnet);
                sweep->usual_interface = interface->name;
            }
        }
    }
    sweep->network_choice = sweep->network ? "fastest" : "default";
}

void rw_choose_network(struct rw_sweep *sweep)
{
    const Rw__ProbeHello *hello = sweep->hosts.items[0]->hello;
    if (sweep->config.network) {
        sweep->network = rw_sweep_text(sweep, sweep->config.network);
        sweep->network_choice = "--network";
    } else if (hello->network && hello->network_variable && sweep->hosts.count > 1 &&
               joins_most_hosts(sweep, hello->network)) {
        sweep->network = hello->network;
        sweep->network_choice = hello->network_variable;
    } else {
        guess(sweep);
    }
}

/* A host may well be off a network that was only guessed, unless it has the interface for it. */
static void explain_lack(struct rw_sweep *sweep, const struct rw_swept *host,
                         struct rw_trial *trial)
{
    char text[512];
    snprintf(text, sizeof(text), "it has no working interface on %s",
             sweep->network ? sweep->network : "its way to the command");
    trial->outcome =
        sweep->network && !sweep->usual_interface ? RW_OUTCOME_FAILED : RW_OUTCOME_ABSENT;
    for (size_t i = 0; sweep->usual_interface && i < host->hello->n_interfaces; i++) {
        const Rw__ProbeInterface *interface = host->hello->interfaces[i];
        if (!interface->up && strcmp(interface->name, sweep->usual_interface) == 0) {
            snprintf(text, sizeof(text), "its interface %s is down", interface->name);
            trial->outcome = RW_OUTCOME_FAILED;
        }
    }
    trial->error = rw_sweep_text(sweep, text);
}

void rw_attach_to_network(struct rw_sweep *sweep, struct rw_swept *host)
{
    const Rw__ProbeInterface *interface = find_interface(host->hello, sweep->network);
    host->interface = interface;
    if (rw_skips(sweep, RW_TASK_LINK))
        return;
    struct rw_trial link = rw_blank_trial(RW_TASK_LINK, 0);
    if (!interface)
        explain_lack(sweep, host, &link);
    else
        host->like[RW_TASK_LINK] = host->like[RW_TASK_TCP_PAIR] = interface->adapter;
    if (interface && interface->gb_s > 0 && isfinite(interface->gb_s))
        link.merits[RW_MEASURE_LINK] = interface->gb_s;
    RW_PUSH(host->trials, link);

    if (host->hello->rdma && host->hello->rdma_gb_s >= 0 && isfinite(host->hello->rdma_gb_s)) {
        struct rw_trial rdma = rw_blank_trial(RW_TASK_RDMA_LINK, 0);
        rdma.merits[RW_MEASURE_RDMA_LINK] = host->hello->rdma_gb_s;
        host->like[RW_TASK_RDMA_LINK] = host->hello->rdma;
        RW_PUSH(host->trials, rdma);
    }
}
