#!/bin/sh
# Usage: sbatch [SLURM'S FLAGS] train.sbatch MODEL [DFRUN'S FLAGS]
# Trains until done, across preemptions and time limits. For GPUs, give Slurm --gpus-per-task=1 and dfrun
# --devices cuda.
#SBATCH --nodes=2 --ntasks-per-node=1 --time=4:00:00
#SBATCH --requeue --open-mode=append
#SBATCH --signal=USR1@300

# A requeued job keeps its id, and --resume starts afresh if there is no checkpoint yet.
srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    dfrun train "$@" --out "runs/job-$SLURM_JOB_ID" --resume
status=$?

# Stopped by that SIGUSR1, five minutes before the time limit. After a preemption, Slurm requeues by itself.
if [ $status = 138 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
