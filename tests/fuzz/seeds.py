"""Writes a fuzz target's seeds into a folder.

usage: seeds.py PROGRAM TARGET FOLDER [ONE_IN]
"""

import gzip
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "support"))

import flight_jobs as flights  # noqa: E402
import timelines  # noqa: E402
import traces  # noqa: E402

BETWEEN_FILES = b"\n--next file--\n"  # as in fuzz_import.c


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def host_trace(rank):
    """What traces.py has not: gloo, modules, memory, copies and messages."""
    group = {"Process Group Name": "1", "Process Group Ranks": "[0, 1]", "Group size": 2}
    message = {"Collective name": "recv" if rank else "send", "Src Rank": 0, "Dst Rank": 1}
    shapes = {"Input Dims": [[4, 2]], "Input type": ["c10::Half"]}
    memory = {"Device Type": 1, "Device Id": 0, "Total Allocated": 8, "Total Reserved": 9}
    events = []
    for step in range(3):
        on_gpu = {"device": 0, "stream": 7, "grid": [2, 1, 1], "block": [32, 1, 1], "bytes": 8}
        for category, name, begin, length, args in [
            ("user_annotation", f"ProfilerStep#{step}", 0, 999, {}),
            ("user_annotation", "enumerate(DataLoader)#_next", 1, 9, {}),
            ("python_function", "nn.Module: Linear_0", 20, 90, {}),
            ("cuda_runtime", "cudaMemcpyAsync", 30, 2, {"correlation": 2 * step}),
            ("gpu_memcpy", "Memcpy HtoD", 35, 9, {"correlation": 2 * step, **on_gpu}),
            ("cpu_op", "autograd::engine::evaluate_function: Mm", 120, 90, {}),
            ("cpu_op", "c10d::allreduce_", 220, 5, shapes),
            ("user_annotation", "gloo:all_reduce", 222, 200, shapes),
            ("cpu_op", "record_param_comms", 500, 9, {**group, **message, "In msg nelems": 8}),
            ("cuda_runtime", "cudaLaunchKernel", 502, 2, {"correlation": 2 * step + 1}),
            ("kernel", "ncclDevKernel_SendRecv", 510, 50, {"correlation": 2 * step + 1, **on_gpu}),
            ("user_annotation", "Optimizer.step#SGD.step", 600, 90, {}),
            ("cpu_instant_event", "[memory]", 700, 0, memory),
        ]:
            place = {"pid": 9, "tid": 2 if name.startswith("gloo") else 1}
            times = {"ts": 1000 * (1 + step) + begin + rank, "dur": length}
            kind = {"ph": "X" if length else "i", "cat": category, "name": name}
            events.append({**kind, **place, **times, "args": args})
    info = {"backend": "gloo", "rank": rank, "world_size": 2}
    return {"distributedInfo": info, "host_name": "node", "traceEvents": events}


def profiler():
    for named in (False, True, "seq"):
        job = traces.Job(2).run(3, layers=1, slow=1)
        yield [compact(job.trace(rank, named)) for rank in range(2)]
    job = traces.Job(4, tiers=[[[0, 1], [2, 3]], [[0, 2], [1, 3]]]).run(1, layers=2)
    yield [compact(job.scatter_clocks().trace(rank, steps=False)) for rank in range(4)]
    yield [compact(host_trace(rank)) for rank in range(2)]
    yield [gzip.compress(compact(host_trace(0)), mtime=0)]


def other_events():
    """What timelines.py has not."""
    yield {"event": "group", "name": "pair", "ranks": [0, 1]}
    for rank in range(2):
        own = {"rank": rank, "begin_us": 1e6 * rank + 12e3, "end_us": 1e6 * rank + 13e3}
        yield {"event": "gpu", "rank": rank, "gpu": 0, "name": "G", "uuid": "u", "pci": "0:1"}
        yield {"event": "copy", **own, "bytes": 8, "launch_s": rank + 0.011, "thread": "main"}
        yield {"event": "kernel", **own, "name": "k", "grid": [1, 2, 3], "occupancy": 0.5}
        yield {"event": "collective", **own, "op": "bcast", "group": "pair", "root": 0, "gpu": 0}
        yield {"event": "collective", **own, "op": "alltoallv", "wait_us": own["end_us"] - 1}
        tensor = {"name": "w", "norm": 1, "step": 0, "time_us": own["end_us"], "group": "pair"}
        for role in ("parameter", "local_gradient"):
            figures = {"checksum": f"{rank}", "count": 4, "nans": rank, "whole": True}
            yield {"event": "tensor", "rank": rank, "role": role, **tensor, **figures}


def json_lines():
    for ranks, steps in ((2, 1), (4, 2), (2, 12)):
        events = [*timelines.events(ranks, steps, slow=(1, 5)), *other_events()]
        yield [b"".join(compact(event) + b"\n" for event in events)]
    header, *events = (compact(event) + b"\n" for event in timelines.events(2, 2))
    yield [b"".join([header, *events[half::2]]) for half in range(2)]


def flight():
    world = flights.Call("0")
    cycle = ([world, flights.recv("0", 1 - rank), flights.send("0", 1 - rank)] for rank in range(2))
    for protocol, job in enumerate(
        [
            flights.flat_job([world] * 2, [world] * 2, [world]),
            flights.flat_job([world, world], [world, flights.Call("0", "broadcast", 9)]),
            flights.flat_job(*cycle),
            flights.parallel_job(2, 2, 1, steps=1),
        ],
        start=2,
    ):
        dumps = job.run({1: 3}).dumps(timing=protocol % 2, batched=protocol == 4, buffer=4).values()
        yield [flights.as_json(dump) for dump in dumps]
        yield [pickle.dumps(dump, protocol) for dump in dumps]


IMPORTS = {"profiler": profiler, "json_lines": json_lines, "flight": flight}


def write(program, target, folder, one_in=1):
    """Where there are many seeds, it writes one in about so many."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run([program, f"--target={target}", f"--seeds={one_in}"], cwd=folder, check=True)
    for number, files in enumerate(IMPORTS.get(target, list)()):
        (folder / f"import-{number}").write_bytes(BETWEEN_FILES.join(files))
    if target in ("wire", "journal"):
        for path in sorted((TESTS / "integration/journals").glob("*/*/*.rwj"))[:: min(one_in, 5)]:
            shutil.copy(path, folder / "-".join(("stored", *path.parts[-3:])))
    for path in (TESTS / "fuzz/finds").glob(f"{target}-*"):
        shutil.copy(path, folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve(), sys.argv[2], Path(sys.argv[3]), *map(int, sys.argv[4:]))
