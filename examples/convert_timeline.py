#!/usr/bin/env python3
"""Prints a pipeline's timeline in rankwatch's JSON Lines format.

    examples/convert_timeline.py timeline.json.gz > events.jsonl
    rankwatch import -o out events.jsonl

The input is a Chrome trace as published with "Understanding Stragglers in Large Model Training
Using What-if Analysis" (OSDI 2025). `pid` is the replica, and a thread's name gives the stage; a
rank is replica * stages + stage. Three things differ from a recording:

- A communication event holds only the transfer. Here each call begins when its rank is done with
  what came before, so that the wait is in it.
- Step numbers have gaps. Here they count from 0.
- A pause was put between the steps. Here it is taken out.
"""

import argparse
import gzip
import json
import re
import signal
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Line = dict[str, Any]

REGIONS = {
    "forward-compute": "forward",
    "backward-compute": "backward",
    "optimizer": "optimizer",
    "gc": "gc",
}
OPERATIONS = {"all-gather": "allgather", "reduce-scatter": "reduce_scatter"}
MESSAGE = re.compile(r"(forward|backward)-(send|recv)")
THREAD = re.compile(r"PP rank (\d+)(?:, TP rank (\d+))?(?:, ([\w-]+))?")


@dataclass
class Event:
    name: str
    replica: int
    stage: int
    step: int
    begin_us: float
    end_us: float
    communicates: bool


def load(path: Path) -> list[Line]:
    data = path.read_bytes()
    trace = json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)
    events = trace.get("traceEvents") if isinstance(trace, dict) else trace
    if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
        raise ValueError("it is no list of trace events")
    return events


def read_events(trace: list[Line]) -> list[Event]:
    """Of tensor rank 0, whose time stands for its group's."""
    threads = {
        (event["pid"], event["tid"]): found
        for event in trace
        if event.get("name") == "thread_name" and (found := THREAD.match(event["args"]["name"]))
    }
    replicas = {pid: at for at, pid in enumerate(sorted({pid for pid, _ in threads}))}
    events = []
    for event in trace:
        thread = threads.get((event.get("pid"), event.get("tid")))
        if (
            event.get("ph") == "X"
            and thread
            and int(thread[2] or 0) == 0
            and thread[3] != "tp-comm"
        ):
            begin_us, name = float(event["ts"]), str(event["name"])
            communicates = name not in REGIONS and (thread[3] or "comm").endswith("comm")
            events.append(
                Event(
                    name,
                    replicas[event["pid"]],
                    int(thread[1]),
                    int(event["args"]["step"]),
                    begin_us,
                    begin_us + float(event["dur"]),
                    communicates,
                )
            )
    if not events:
        raise ValueError("it has no events in threads named like 'PP rank 0, TP rank 0, compute'")
    return events


def join_steps(events: list[Event]) -> list[list[Event]]:
    """Each step's events, moved so that it begins where the one before ends."""
    steps = defaultdict(list)
    for event in events:
        steps[event.step].append(event)
    now_us = 0.0
    for _, own in sorted(steps.items()):
        shift_us = now_us - min(event.begin_us for event in own)
        for event in own:
            event.begin_us += shift_us
            event.end_us += shift_us
        now_us = max(event.end_us for event in own)
    return [own for _, own in sorted(steps.items())]


class Job:
    def __init__(self, events: list[Event]) -> None:
        self.replicas = 1 + max(event.replica for event in events)
        self.stages = 1 + max(event.stage for event in events)
        self.groups: dict[tuple[int, ...], str] = {}
        self.counts: dict[tuple[object, ...], int] = defaultdict(int)
        self.free_us: dict[int, float] = defaultdict(float)  # when each rank's last event ended

    def rank(self, replica: int, stage: int) -> int:
        return replica * self.stages + stage

    def members(self, event: Event) -> tuple[int, ...]:
        if "embedding" in event.name:
            return tuple(sorted({self.rank(event.replica, end) for end in (0, self.stages - 1)}))
        if "layernorm" in event.name:  # within the tensor group
            return (self.rank(event.replica, event.stage),)
        if "clip" in event.name:
            return tuple(range(self.replicas * self.stages))
        return tuple(self.rank(replica, event.stage) for replica in range(self.replicas))

    def number(self, *key: object) -> int:
        self.counts[key] += 1
        return self.counts[key] - 1

    def call(self, event: Event, rank: int) -> Iterator[Line]:
        """A group's definition comes first, if it is new."""
        if message := MESSAGE.fullmatch(event.name):
            onward = (message[1] == "forward") == (message[2] == "send")
            peer = self.rank(event.replica, (event.stage + (1 if onward else -1)) % self.stages)
            tag = int(message[1] == "backward")
            yield {
                "event": message[2],
                "peer": peer,
                "tag": tag,
                "seq": self.number(rank, event.name),
            }
            return
        members = self.members(event)
        if members not in self.groups:
            self.groups[members] = f"group {len(self.groups)}"
            yield {"event": "group", "name": self.groups[members], "ranks": members}
        op = next((op for word, op in OPERATIONS.items() if word in event.name), "allreduce")
        yield {
            "event": "collective",
            "op": op,
            "group": self.groups[members],
            "seq": self.number(rank, members),
        }

    def play(self, rank: int, events: list[Event]) -> Iterator[Line]:
        for together in at_once(events):
            begin_us = self.free_us[rank] if together[0].communicates else together[0].begin_us
            end_us = max(begin_us, *(event.end_us for event in together))
            times = {"rank": rank, "begin_us": round(begin_us, 3), "end_us": round(end_us, 3)}
            for event in together:
                if not event.communicates:
                    yield {
                        "event": "region",
                        "name": event.name,
                        "kind": REGIONS.get(event.name, "function"),
                        **times,
                    }
                    continue
                for line in self.call(event, rank):
                    yield line if line["event"] == "group" else line | times
            self.free_us[rank] = max(self.free_us[rank], end_us)


def at_once(events: list[Event]) -> Iterator[list[Event]]:
    """One rank's events in order; a send and a receive that run together are one call."""
    together: list[Event] = []
    for event in sorted(events, key=lambda event: event.begin_us + event.end_us):
        joins = (
            together
            and MESSAGE.fullmatch(event.name)
            and MESSAGE.fullmatch(together[0].name)
            and event.begin_us < (together[0].begin_us + together[0].end_us) / 2
        )
        if together and not joins:
            yield together
            together = []
        together.append(event)
    if together:
        yield together


def convert(events: list[Event]) -> Iterator[Line]:
    job = Job(events)
    ranks = range(job.replicas * job.stages)
    yield {"rankwatch": 1, "world_size": len(ranks)}
    for rank in ranks:
        yield {"event": "rank", "rank": rank, "clock": "aligned"}
    for number, own in enumerate(join_steps(events)):
        by_rank = defaultdict(list)
        for event in own:
            by_rank[job.rank(event.replica, event.stage)].append(event)
        for rank, events in sorted(by_rank.items()):
            begin_us = job.free_us[rank]
            yield from job.play(rank, events)
            yield {
                "event": "step",
                "rank": rank,
                "step": number,
                "begin_us": round(begin_us, 3),
                "end_us": round(job.free_us[rank], 3),
            }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="a timeline, plain or gzip")
    path = parser.parse_args().file
    try:
        events = read_events(load(path))
    except KeyError as error:
        parser.exit(2, f"{path}: an event lacks {error}\n")
    except (OSError, EOFError, ValueError, TypeError, RecursionError, zlib.error) as error:
        parser.exit(2, f"{path}: {error}\n")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for line in convert(events):
        print(json.dumps(line))
    return 0


if __name__ == "__main__":
    sys.exit(main())
