#!/bin/bash
# Runs a PyTorch script under rankwatch, with one torchrun on each node:
#
#     sbatch --nodes=4 --gpus-per-node=8 torchrun.sbatch --nproc-per-node=8 train.py --epochs 3
#
# The arguments are torchrun's. job.sbatch says where the report goes.
#SBATCH --job-name=train
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

if (($# == 0)); then
    echo "usage: sbatch [OPTION...] torchrun.sbatch [TORCHRUN-OPTION...] SCRIPT [ARG...]" >&2
    exit 2
fi

exec rankwatch run --output "rankwatch-$SLURM_JOB_ID" -- \
    srun --export=ALL --kill-on-bad-exit --cpu-bind=none rankwatch exec -- \
    torchrun --nnodes="$SLURM_JOB_NUM_NODES" --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" \
    --rdzv-endpoint="$(hostname):29400" "$@"
