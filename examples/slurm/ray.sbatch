#!/bin/bash
# A run on several nodes through Ray, with no Docker. This script has not been run on a Slurm cluster.
#   sbatch ray.sbatch CONFIG ROWS OUTPUT
# Every node needs the same Python environment, with the `ray` extra. Ray checks no password, so whoever can
# reach these nodes' ports can run commands as you.
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=8:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail
config=$1 rows=$2 output=$3
actors_per_node=4

# This script runs on the first node, which is Ray's head.
head=$SLURMD_NODENAME port=$((20000 + SLURM_JOB_ID % 10000))
start=(ray start --block --disable-usage-stats --num-cpus "$SLURM_CPUS_PER_TASK")
step=(srun --overlap --cpus-per-task "$SLURM_CPUS_PER_TASK")
export RAY_ADDRESS=$head:$port

# wait_for_nodes N: until that many have joined, for at most five minutes.
wait_for_nodes() {
  timeout 300 python - "$1" <<'PYTHON'
import sys, time, ray
while not ray.is_initialized():
    try:
        ray.init()
    except ConnectionError:
        time.sleep(2)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]):
    time.sleep(2)
PYTHON
}

"${step[@]}" -N1 -n1 -w "$head" "${start[@]}" --head --port "$port" --include-dashboard=false &
wait_for_nodes 1
if ((others = SLURM_JOB_NUM_NODES - 1)); then
  "${step[@]}" -N$others -n$others --exclude "$head" "${start[@]}" --address "$RAY_ADDRESS" &
fi
wait_for_nodes "$SLURM_JOB_NUM_NODES"

# Each node keeps its images and sandboxes on its own disk. Slurm ends Ray when the run has ended.
per_actor=$((SLURM_CPUS_PER_TASK / actors_per_node))
exec mimoagent run -c "$config" --dataset "$rows" -o "$output" --log-interval 60 \
  --environment-class "${BACKEND:-bubblewrap}" \
  --override-config "{\"environment\": {\"store\": \"${SLURM_TMPDIR:-/tmp}/mimoagent-$USER\"}}" \
  --ray-address auto --num-actors $((SLURM_JOB_NUM_NODES * actors_per_node)) \
  --actor-num-cpus $per_actor -w $per_actor
