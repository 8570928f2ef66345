#!/bin/sh
# sbatch simulate.sbatch [ARGUMENT...], from this folder on a file system that all nodes share.
# Submitting it again, or a requeue, carries on from the last round.
#SBATCH --job-name=roundel
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue

# One rank on each node reads the data once for all of its workers. Unbound, it may use every core.
exec mpirun -n "$SLURM_NTASKS" --bind-to none \
    roundel simulate job.yaml --workers "$SLURM_CPUS_PER_TASK" "$@"
