#!/bin/bash
# Runs a program under rankwatch, with a rank for each Slurm task:
#
#     sbatch --nodes=4 --ntasks-per-node=8 job.sbatch ./train --epochs 3
#
# The report goes to rankwatch-JOBID/. With RANKWATCH_COORDINATOR and RANKWATCH_KEY_FILE set, the job
# reports to `rankwatch serve`, and so adds to its hosts' history.
#SBATCH --job-name=train
set -euo pipefail

if (($# == 0)); then
    echo "usage: sbatch [OPTION...] job.sbatch PROGRAM [ARG...]" >&2
    exit 2
fi

# Open MPI's ranks find each other through PMIx, which is not every site's default.
if [[ -z ${SLURM_MPI_TYPE:-} && $(srun --mpi=list 2>&1) == *pmix* ]]; then
    export SLURM_MPI_TYPE=pmix
fi

# At the time limit or on scancel, Slurm kills what is left as soon as this script has ended. With
# `exec`, rankwatch is the script, and has the time to write its report.
exec rankwatch run --output "rankwatch-$SLURM_JOB_ID" -- \
    srun --export=ALL --kill-on-bad-exit rankwatch exec -- "$@"
