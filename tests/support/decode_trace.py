"""Decodes a trace with Perfetto's own definitions, checks its structure, and prints it as JSON.

It runs in the Python that has the `perfetto` package; see timelines.py.
"""

import json
import sys
from pathlib import Path

from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


def check_known(message):
    assert len(UnknownFieldSet(message)) == 0, f"a field that Perfetto lacks in {message}"
    for field, value in message.ListFields():
        if field.message_type:
            for item in value if field.is_repeated else [value]:
                check_known(item)
        elif field.type == field.TYPE_STRING:
            assert isinstance(value, str), f"{value} is not UTF-8"


def decode(data):
    names, paths, open_slices, clocks, counter_tracks = {}, {}, {}, {}, set()
    found = {"slices": [], "instants": [], "values": []}
    for number, packet in enumerate(Trace.FromString(data).packet):
        check_known(packet)
        assert packet.trusted_packet_sequence_id
        assert packet.sequence_flags == (
            TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
            if number
            else TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
        )
        names.update((name.iid, name.name) for name in packet.interned_data.event_names)
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            assert track.uuid not in paths
            paths[track.uuid] = [
                *(paths[track.parent_uuid] if track.parent_uuid else ()),
                track.name,
            ]
            if track.HasField("counter"):
                counter_tracks.add(track.uuid)
        if not packet.HasField("track_event"):
            continue
        event, time = packet.track_event, packet.timestamp
        uuid = event.track_uuid
        assert time >= clocks.get(uuid, 0), f"time goes back on {paths[uuid]}"
        assert (event.type == TrackEvent.TYPE_COUNTER) == (uuid in counter_tracks)
        clocks[uuid] = time
        stack = open_slices.setdefault(uuid, [])
        item = {"track": paths[uuid], "uuid": uuid, "begin": time}
        if event.type == TrackEvent.TYPE_SLICE_END:
            stack.pop()["end"] = time
        elif event.type == TrackEvent.TYPE_COUNTER:
            found["values"].append(item | {"value": event.double_counter_value})
        else:
            item["name"] = names[event.name_iid] if event.name_iid else event.name
            item["inside"] = [outer["name"] for outer in stack]
            item["flows"] = list(event.flow_ids)
            item["facts"] = {
                fact.name: getattr(fact, fact.WhichOneof("value"))
                for fact in event.debug_annotations
            }
            begins = event.type == TrackEvent.TYPE_SLICE_BEGIN
            found["slices" if begins else "instants"].append(item)
            stack.extend([item] * begins)
    assert not any(open_slices.values()), "a slice never ends"
    return found | {"tracks": list(paths.values())}


if __name__ == "__main__":
    json.dump(decode(Path(sys.argv[1]).read_bytes()), sys.stdout)
