"""A job for torchrun whose rank 1 is slow. Given a file, it fails once and makes that file."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
marker = Path(sys.argv[1]) if sys.argv[1:] else None
for step in range(80):
    time.sleep(0.045 if rank == 1 else 0.03)
    dist.all_reduce(torch.ones(1024))
    if marker and rank == 1 and step == 30 and not marker.exists():
        marker.touch()
        raise RuntimeError("planted")
dist.destroy_process_group()
