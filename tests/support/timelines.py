"""Writes jobs as JSON Lines events, and reads Perfetto traces back."""

import json
import random
from pathlib import Path

from imports import imported
from product import RANKWATCH, ROOT, call

PERFETTO_PYTHON = ROOT / "build/venv/bin/python"  # ./dev installs the package there

HOSTILE = '<b>"q"</b>\n\x1b[2J\t%s\u00e9'
TAMED = '<b>"q"</b>??[2J?%s\u00e9'


def events(ranks=4, steps=20, first=0, layer="mlp", slow=None, since=0, gemm_ms=1.0, seed=0):
    """Each step has two layers, each with a kernel, a message from rank 0 to 1, and an all-reduce.

    `slow` is a rank, or "all", and how much longer its second layer takes from step `since`.
    Hosts have two ranks, and clocks that are 1,000 s apart.
    """
    jitter, now = random.Random(seed), 10.0
    yield {"rankwatch": 1, "world_size": ranks}
    for rank in range(ranks):
        yield {"event": "rank", "rank": rank, "host": f"node{rank // 2}", "clock": f"{rank // 2}"}

    def event(sort, rank, begin, end, **fields):
        shift = 1e6 * (rank // 2)
        times = {"begin_ms": begin + shift, "end_ms": end + shift}
        return {"event": sort, "rank": rank, **times, **fields}

    for step in range(first, first + steps):
        ends = [now + 10 + jitter.uniform(0, 0.05) for _ in range(ranks)]
        for rank in range(ranks):
            ends[rank] += slow[1] if slow and step >= since and slow[0] in (rank, "all") else 0
        done = max(ends) + 1
        for rank, end in enumerate(ends):
            yield event("step", rank, now, done, step=step)
            yield event("region", rank, now, end, name="forward", kind="forward")
            yield event("region", rank, now, now + 5, name="embed", kind="layer")
            yield event("region", rank, now + 5, end, name=layer, kind="layer")
            yield event("kernel", rank, now + 1, now + 2, name="lookup", stream=7)
            yield event("kernel", rank, now + 1.5, now + 1.5 + gemm_ms, name="gemm", stream=9)
            yield event("collective", rank, end, done, op="allreduce", bytes=4096, seq=step)
            loss = {"name": "loss", "value": 1 / (1 + step), "step": step}
            yield {"event": "scalar", "rank": rank, "time_ms": end + 1e6 * (rank // 2), **loss}
        yield event("send", 0, now + 3, now + 3.1, peer=1, bytes=64, seq=step)
        yield event("recv", 1, now + 2.9, now + 3.2, peer=0, bytes=64, seq=step)
        now = done


def imported_job(folder, edit=bytes, **settings):
    path = Path(f"{folder}.jsonl")
    path.write_bytes(edit("".join(f"{json.dumps(e)}\n" for e in events(**settings)).encode()))
    return imported(folder, path).folder


class Timeline:
    def __init__(self, decoded):
        self.__dict__.update(decoded)

    def named(self, name, *track):
        return [
            item
            for item in self.slices
            if item["name"] == name and all(part in item["track"] for part in track)
        ]

    def flows(self):
        """The slices of each flow, in the order in which Perfetto joins them."""
        found = {}
        for item in sorted(self.slices, key=lambda item: item["begin"]):
            for flow in item["flows"]:
                found.setdefault(flow, []).append(item)
        return list(found.values())


def timeline(folder, *options):
    path = Path(f"{folder}.pftrace")
    done = call(RANKWATCH, "report", folder, "--format", "perfetto", "-o", path, *options)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    done = call(PERFETTO_PYTHON, Path(__file__).with_name("decode_trace.py"), path)
    assert done.returncode == 0, done.stderr
    return Timeline(json.loads(done.stdout))
