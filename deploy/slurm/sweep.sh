#!/bin/bash
# Sweeps the nodes that are idle now, and never waits for a busy one. Run it from a timer or cron on
# the host that has the history, which need not be a node. Its arguments are salloc's:
#
#     RANKWATCH_STATE=/var/lib/rankwatch sweep.sh --partition=gpu
#
# Inside a job, or given to sbatch, it sweeps that job's nodes, and its arguments are those of
# `rankwatch health`:
#
#     sbatch --nodelist=node[01-16] sweep.sh --output sweep-report
#
# Status: 0 no host was named, 1 a host needs attention, 75 no node was idle, 2 an error, such as a
# --network or --disk that works on no host.
#SBATCH --job-name=rankwatch-sweep
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=5
set -euo pipefail

# A bad node must not end the probes of the others.
launcher=(srun --export=ALL --ntasks-per-node=1 --cpu-bind=none --mpi=none --kill-on-bad-exit=0
    --wait=0 --no-kill --chdir=/)

if [[ -n ${SLURM_JOB_ID:-} ]]; then
    exec rankwatch health "$@" -- "${launcher[@]}" --ntasks="$SLURM_JOB_NUM_NODES"
fi

nodes=$(sinfo --noheader --Node --format=%N | sort -u | wc -l) || exit 2
export SLURM_EXIT_ERROR=2 SLURM_EXIT_IMMEDIATE=75
exec salloc --job-name=rankwatch-sweep --exclusive --mem=0 --time=5 --no-kill --no-bell \
    --immediate=10 --nodes="1-$nodes" "$@" "$BASH" "$0"
