#!/bin/sh
# One sweep over a job array: each task takes its part of the runs, and the last to end writes the whole table.
# Submit it again to finish runs that the time limit cut short.
#
#     sbatch examples/sweep.sbatch examples/table7.toml 2D_diff-react_NA_NA.h5 --device cuda --out table7
#
#SBATCH --array=0-4
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --time=24:00:00
# SIGTERM has the current run save itself.
#SBATCH --signal=B:TERM@120

exec discoc sweep "$@"
