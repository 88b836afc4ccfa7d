"""Writes large traces in the form of PyTorch's profiler.

A `usual` one has what the profiler records by default, in its layout: operators, flow events and
all of a kernel's arguments. A `dense` one has only kernels and their launches, which cost the
importer most for their size.
"""

import json
import random
from pathlib import Path

LAYERS, KERNELS_A_LAYER = 24, 20
STEP_BYTES = {"usual": 856_000, "dense": 181_000}  # about

_SHAPE = '"grid":[512,1,1],"block":[128,1,1],"est. achieved occupancy %":50'
_USUAL_SHAPE = (
    '"queued": 0, "context": 1,\n      "registers per thread": 32,\n      "shared memory": 0,\n'
    '      "blocks per SM": 4.740741,\n      "warps per SM": 18.962963,\n'
    '      "grid": [512, 1, 1],\n      "block": [128, 1, 1],\n      "est. achieved occupancy %": 30'
)
_USUAL_NAME = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{0}<float>, "
    "at::detail::Array<char*, 3> >(int, at::native::Functor{0}<float>, at::detail::Array<char*, 3>)"
)


class _Writer:
    def __init__(self, rank: int, usual: bool) -> None:
        self.usual = usual
        self.now_us = 1e6 * (rank + 1)
        self.kernels = 0
        self.parts: list[str] = []

    def span(self, category: str, name: str, ts: float, dur: float, args: str = "") -> None:
        pid, tid = (0, 7) if category == "kernel" else (100, 100)
        if not self.usual:
            head = f'"ph":"X","cat":"{category}","name":"{name}","pid":{pid},"tid":{tid}'
            self.parts.append(f'{{{head},"ts":{ts:.3f},"dur":{dur:.3f},"args":{{{args}}}}},\n')
            return
        args = args or f'"Record function id": 0, "Ev Idx": {len(self.parts)}'
        self.parts.append(
            f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, '
            f'"tid": {tid},\n    "ts": {ts + 5e12:.3f}, "dur": {dur:.3f},\n    "args": {{\n'
            f'      "External id": {self.kernels},{args}\n    }}\n  }},\n'
        )

    def flow(self, phase: str, pid: int, tid: int, ts: float) -> None:
        self.parts.append(
            f'  {{\n    "ph": "{phase}", "id": {self.kernels}, "pid": {pid}, "tid": {tid}, '
            f'"ts": {ts + 5e12:.3f},\n    "cat": "ac2g", "name": "ac2g"\n  }},\n'
        )

    def launch(self, name: str, length_us: float) -> None:
        self.kernels += 1
        now_us, link = self.now_us, f'"correlation":{self.kernels}'
        shape = _USUAL_SHAPE if self.usual else _SHAPE
        self.span("cuda_runtime", "cudaLaunchKernel", now_us + 1, 2, link)
        self.span("kernel", name, now_us + 5, length_us, f'"device":0,"stream":7,{link},{shape}')
        if self.usual:
            self.flow("s", 100, 100, now_us + 1)
            self.flow("f", 0, 7, now_us + 5)
        self.now_us += length_us + 6

    def layer(self, number: int, collective_us: float) -> None:
        begin_us = self.now_us
        for i in range(KERNELS_A_LAYER):
            for depth, operator in enumerate(("linear", "matmul", "mm") if self.usual else ()):
                self.span("cpu_op", f"aten::{operator}", self.now_us + 0.2 * depth, 5 - depth / 2)
            self.launch(_USUAL_NAME.format(i) if self.usual else f"kernel_{i}", 20)
        self.span("python_function", f"nn.Module: Block_{number}", begin_us, self.now_us - begin_us)
        tensor = '"Input Dims":[[1048576]],"Input type":["float"]'
        self.span("user_annotation", "nccl:all_reduce", self.now_us, 4, tensor)
        self.launch("ncclDevKernel_AllReduce", collective_us)


def write_trace(path: Path, kind: str, rank: int, ranks: int, size_bytes: int) -> int:
    """Returns the number of kernels."""
    chance = random.Random(0)  # alike on all ranks, so that their collectives end together
    writer = _Writer(rank, kind == "usual")
    with path.open("w") as file:
        info = json.dumps({"rank": rank, "world_size": ranks})
        file.write(f'{{"schemaVersion": 1,\n"distributedInfo": {info},\n"traceEvents": [\n')
        for step in range(max(1, size_bytes // STEP_BYTES[kind])):
            file.write("".join(writer.parts))
            writer.parts.clear()
            begin_us = writer.now_us
            for layer in range(LAYERS):
                writer.layer(layer, chance.uniform(50, 150))
            writer.span(
                "user_annotation", f"ProfilerStep#{step}", begin_us, writer.now_us - begin_us
            )
        file.write("".join(writer.parts).rstrip(",\n") + "\n]}\n")
    return writer.kernels
