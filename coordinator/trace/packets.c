#include "packets.h"

#include "perfetto.pb-c.h"

/* Perfetto's numbers. */
enum {
    SLICE_BEGIN = 1,
    SLICE_END = 2,
    INSTANT = 3,
    COUNTER = 4,
    STARTS_NAMES = 1,
    NEEDS_NAMES = 2,
    EXPLICIT_ORDER = 3,
};

/* Perfetto's service keeps the first for itself. */
#define SEQUENCE 2

static void put(struct rw_packets *packets, Pf__Packet *packet)
{
    packet->sequence = SEQUENCE;
    packet->sequence_flags = packets->begun ? NEEDS_NAMES : STARTS_NAMES;
    packets->begun = true;
    Pf__Trace trace = PF__TRACE__INIT;
    trace.packet = packet;
    RW_RESERVE(packets->buffer, pf__trace__get_packed_size(&trace));
    fwrite(packets->buffer.items, 1, pf__trace__pack(&trace, packets->buffer.items), packets->out);
}

uint64_t rw_put_track(struct rw_packets *packets, uint64_t parent, const char *name, int32_t order,
                      const char *unit)
{
    Pf__Counter counter = PF__COUNTER__INIT;
    counter.unit = unit && *unit ? (char *)unit : NULL;
    Pf__Track track = PF__TRACK__INIT;
    track.uuid = ++packets->tracks;
    track.name = (char *)name;
    track.has_parent = parent != 0;
    track.parent = parent;
    track.counter = unit ? &counter : NULL;
    track.child_ordering = EXPLICIT_ORDER;
    track.order = order;
    Pf__Packet packet = PF__PACKET__INIT;
    packet.track = &track;
    put(packets, &packet);
    return track.uuid;
}

static uint64_t intern(struct rw_packets *packets, const char *text)
{
    uint64_t *id = rw_map_get(&packets->names, (uintptr_t)text);
    if (id)
        return *id;
    id = rw_calloc(1, sizeof(*id));
    rw_map_put(&packets->names, (uintptr_t)text, id);
    Pf__Name name = PF__NAME__INIT;
    name.id = *id = packets->names.count;
    name.text = (char *)text;
    Pf__Interned interned = PF__INTERNED__INIT;
    interned.name = &name;
    Pf__Packet packet = PF__PACKET__INIT;
    packet.interned = &interned;
    put(packets, &packet);
    return name.id;
}

static void put_event(struct rw_packets *packets, uint64_t track, int64_t time_ns, uint32_t type,
                      Pf__Event *event)
{
    event->type = type;
    event->track = track;
    Pf__Packet packet = PF__PACKET__INIT;
    packet.has_timestamp = true;
    packet.timestamp = time_ns;
    packet.event = event;
    put(packets, &packet);
}

static void put_captioned(struct rw_packets *packets, uint64_t track, int64_t time_ns,
                          uint32_t type, const struct rw_caption *caption)
{
    Pf__Event event = PF__EVENT__INIT;
    Pf__Annotation annotations[RW_MAX_FACTS], *list[RW_MAX_FACTS];
    for (size_t i = 0; i < caption->fact_count && i < RW_MAX_FACTS; i++) {
        pf__annotation__init(list[event.n_annotations++] = &annotations[i]);
        annotations[i].name = (char *)caption->facts[i].label;
        annotations[i].text = (char *)caption->facts[i].text;
        annotations[i].has_number = !caption->facts[i].text;
        annotations[i].number = caption->facts[i].number;
    }
    event.annotations = list;
    event.has_name_id = !caption->passing;
    if (caption->passing)
        event.name = (char *)caption->name;
    else
        event.name_id = intern(packets, caption->name);
    event.flows = (uint64_t *)caption->flows;
    event.n_flows = caption->flow_count;
    put_event(packets, track, time_ns, type, &event);
}

void rw_put_begin(struct rw_packets *packets, uint64_t track, int64_t time_ns,
                  const struct rw_caption *caption)
{
    put_captioned(packets, track, time_ns, SLICE_BEGIN, caption);
}

void rw_put_end(struct rw_packets *packets, uint64_t track, int64_t time_ns)
{
    put_event(packets, track, time_ns, SLICE_END, &(Pf__Event)PF__EVENT__INIT);
}

void rw_put_instant(struct rw_packets *packets, uint64_t track, int64_t time_ns,
                    const struct rw_caption *caption)
{
    put_captioned(packets, track, time_ns, INSTANT, caption);
}

void rw_put_value(struct rw_packets *packets, uint64_t track, int64_t time_ns, double value)
{
    Pf__Event event = PF__EVENT__INIT;
    event.has_value = true;
    event.value = value;
    put_event(packets, track, time_ns, COUNTER, &event);
}

void rw_packets_clear(struct rw_packets *packets)
{
    rw_map_clear(&packets->names, free);
    free(packets->buffer.items);
}
