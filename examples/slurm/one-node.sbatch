#!/bin/bash
# A run on one node, with no Docker. This script has not been run on a Slurm cluster.
#   sbatch one-node.sbatch CONFIG ROWS OUTPUT
# Submit it again after a preemption or a time limit, and the run resumes.
#SBATCH --nodes=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=8:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail
config=$1 rows=$2 output=$3

# Images and sandboxes must be on the node's own disk. The output may be on a shared one.
store=${SLURM_TMPDIR:-/tmp}/mimoagent-$USER
flags=(
  -c "$config" --environment-class "${BACKEND:-bubblewrap}" # or apptainer
  --override-config "{\"environment\": {\"store\": \"$store\"}}"
)

mimoagent doctor "${flags[@]}" -o "$output"
# With exec, the signal before the time limit reaches the run, which then stops cleanly.
exec mimoagent run "${flags[@]}" --dataset "$rows" -o "$output" -w "$SLURM_CPUS_PER_TASK" --log-interval 60
