#include "ports.h"

#include "kernel_files.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

/* The data counters count words. */
#define WORD_BYTES 4

static uint64_t counter(const struct rw_port *port, const char *name)
{
    return strtoull(rw_first_line(port->folder, name).text, NULL, 10);
}

/* The file reads as "2.5 Gb/sec (1X SDR)". */
static uint64_t speed_bits(const struct rw_port *port)
{
    double gigabits = strtod(rw_first_line(port->folder, "rate").text, NULL);
    return gigabits > 0 && gigabits < 1e6 ? (uint64_t)(gigabits * 1e9) : 0;
}

static void list_ports(struct rw_ports *ports, const char *folder)
{
    char *pattern = rw_format("%s/*/ports/*", folder);
    glob_t found = {0};
    if (glob(pattern, 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc && ports->count < RW_MAX_PORTS; i++) {
            struct rw_port *port = &ports->list[ports->count++];
            const char *adapter = found.gl_pathv[i] + strlen(folder) + 1;
            port->folder = rw_strdup(found.gl_pathv[i]);
            snprintf(port->name, sizeof(port->name), "%.*s:%s", (int)strcspn(adapter, "/"), adapter,
                     basename(port->folder));
            snprintf(port->interface, sizeof(port->interface), "%.*s", IF_NAMESIZE - 1,
                     rw_first_line(port->folder, "gid_attrs/ndevs/0").text);
        }
    }
    globfree(&found);
    free(pattern);
    ports->listed = true;
}

static uint64_t growth(uint64_t now, uint64_t before)
{
    return now > before ? now - before : 0;
}

Rw__LinkSample rw_link_growth(const Rw__LinkSample *now, const Rw__LinkSample *before)
{
    Rw__LinkSample sample = RW__LINK_SAMPLE__INIT;
    sample.speed_bits = now->speed_bits;
    sample.limit_bits = now->limit_bits;
    sample.sent_bytes = growth(now->sent_bytes, before->sent_bytes);
    sample.received_bytes = growth(now->received_bytes, before->received_bytes);
    sample.errors = growth(now->errors, before->errors);
    sample.drops = growth(now->drops, before->drops);
    sample.held = growth(now->held, before->held);
    sample.wait_ticks = growth(now->wait_ticks, before->wait_ticks);
    return sample;
}

static void sample_port(struct rw_port *port)
{
    static const char *const errors[] = {"counters/symbol_error", "counters/port_rcv_errors",
                                         "counters/link_error_recovery", "counters/link_downed"};
    Rw__LinkSample now = RW__LINK_SAMPLE__INIT;
    port->sample = now;
    now.sent_bytes = WORD_BYTES * counter(port, "counters/port_xmit_data");
    now.received_bytes = WORD_BYTES * counter(port, "counters/port_rcv_data");
    /* Each file can be a command to the adapter's firmware, so an idle port is spared the rest. */
    if (port->read && now.sent_bytes == port->totals.sent_bytes &&
        now.received_bytes == port->totals.received_bytes)
        return;
    now.speed_bits = speed_bits(port);
    for (size_t i = 0; i < RW_COUNT_OF(errors); i++)
        now.errors += counter(port, errors[i]);
    now.drops = counter(port, "counters/port_xmit_discards");
    now.wait_ticks = counter(port, "counters/port_xmit_wait");
    if (port->read) {
        port->sample = rw_link_growth(&now, &port->totals);
        port->sample.name = port->name;
        port->sample.rdma = true;
    }
    port->totals = now;
    port->read = true;
}

void rw_ports_sample(struct rw_ports *ports, const char *folder)
{
    if (!ports->listed)
        list_ports(ports, folder);
    for (size_t i = 0; i < ports->count; i++)
        sample_port(&ports->list[i]);
}

void rw_ports_clear(struct rw_ports *ports)
{
    for (size_t i = 0; i < ports->count; i++)
        free(ports->list[i].folder);
    memset(ports, 0, sizeof(*ports));
}
