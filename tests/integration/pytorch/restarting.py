"""Twelve all-reduces. With an argument, rank 1 then fails, until torchrun restarts it."""

import os
import sys
import time

import torch
import torch.distributed as dist

attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
# torchrun's store outlives an attempt, and would give the next one dead ranks' addresses.
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
store = dist.PrefixStore(f"try{attempt}", store)
dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
for _ in range(12):
    time.sleep(0.1)
    dist.all_reduce(torch.ones(4))
if sys.argv[1:] and rank == 1 and attempt == "0":
    sys.exit(3)
dist.destroy_process_group()
