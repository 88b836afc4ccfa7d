"""A DDP job in which one rank's step also reads, writes or allocates.

usage: hungry.py STEPS RANK sleep|read|sync|minor MS
"""

import mmap
import os
import sys
import tempfile
import time

import torch
import torch.distributed as dist

BLOCK = 1 << 18


def sleep(_file):
    time.sleep(0.002)


def read(file):
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    os.pread(file, BLOCK, 0)


def sync(file):
    os.pwrite(file, bytes(1 << 14), 0)
    os.fsync(file)


def minor(_file):
    with mmap.mmap(-1, 8 * BLOCK, flags=mmap.MAP_PRIVATE) as pages:
        torch.frombuffer(pages, dtype=torch.uint8).fill_(1)


def main():
    steps, slow, extra_s = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[4]) / 1000
    fault = {act.__name__: act for act in (sleep, read, sync, minor)}[sys.argv[3]]
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    dist.init_process_group("gloo", rank=rank, world_size=int(os.environ["OMPI_COMM_WORLD_SIZE"]))
    torch.manual_seed(0)
    layers = [torch.nn.Linear(128, 128) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    with tempfile.TemporaryFile(dir=".", buffering=0) as file:
        file.write(bytes(BLOCK))
        os.fsync(file.fileno())
        for _ in range(steps):
            end_s = time.monotonic() + extra_s * (rank == slow)
            while time.monotonic() < end_s:
                fault(file.fileno())
            optimizer.zero_grad()
            model(torch.randn(1024, 128)).square().mean().backward()
            optimizer.step()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
