"""A DDP job on gloo in which one rank hangs, disagrees or dies: hanging.py FAULT RANK STEP."""

import ctypes
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

FAULT, CULPRIT, ONSET = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def spin():
    end = time.monotonic() + 60
    while time.monotonic() < end:
        pass


def hold_the_gil():
    ctypes.PyDLL(None).sleep(60)


def fail():
    raise ValueError("a bad batch")


def complete_late():
    """As when Gloo's thread loses its core between completing a future and completing its work."""
    asked, is_completed = [], dist.Work.is_completed

    def when_asked_again(work):
        asked.append(work)
        return sum(each is work for each in asked) > 1 and is_completed(work)

    dist.Work.is_completed = when_asked_again


FAULTS = {
    "sleep": lambda: time.sleep(60),
    "pause": lambda: time.sleep(3),
    "timeout": lambda: time.sleep(60),
    "timeout_seen_early": lambda: time.sleep(60),
    "spin": spin,
    "gil": hold_the_gil,
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "raise": fail,
    "exit": lambda: sys.exit(5),
    "operation": dist.barrier,
    "size": lambda: dist.all_reduce(torch.ones(3)),
}


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return ONSET if FAULT == "leave" and dist.get_rank() == CULPRIT else ONSET + 10

    def __getitem__(self, step):
        time.sleep(0.01)
        if step == ONSET and dist.get_rank() == CULPRIT and FAULT in FAULTS:
            FAULTS[FAULT]()
        return torch.ones(4, 16) * step


def main():
    os.environ.setdefault("RANK", os.environ.get("OMPI_COMM_WORLD_RANK", "0"))
    os.environ.setdefault("WORLD_SIZE", os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))
    dist.init_process_group("gloo")
    if FAULT == "timeout_seen_early":
        complete_late()
    group = dist.new_group(timeout=timedelta(seconds=3)) if "timeout" in FAULT else None
    # DDP broadcasts buffers before each forward pass, and waits for that from C++.
    norm = torch.nn.BatchNorm1d(16) if "buffers" in sys.argv else torch.nn.Identity()
    layers = torch.nn.Sequential(torch.nn.Linear(16, 16), norm)
    model = torch.nn.parallel.DistributedDataParallel(layers, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for batch in torch.utils.data.DataLoader(Batches(), batch_size=None):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    # PyTorch aborts if the exit overtakes Gloo's thread, which may still want the GIL.
    time.sleep(0.2)
    dist.destroy_process_group()


main()
