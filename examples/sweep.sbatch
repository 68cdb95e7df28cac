#!/usr/bin/env bash
# A Slurm array over learning rates and seeds. Flags after the script's name go to squadtrain:
#
#   sbatch examples/sweep.sbatch conf/base.ini
#   squadtrain report runs/sweep/*/ --output sweep.html
#
# RATES, SEEDS, SWEEP_DIR and SQUADTRAIN change the defaults; give sbatch an --array to match the first two.
#
#SBATCH --job-name=squadtrain
#SBATCH --array=0-8
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -u

read -ra rates <<<"${RATES:-2e-5 3e-5 5e-5}"
read -ra seeds <<<"${SEEDS:-1 2 3}"
task=${SLURM_ARRAY_TASK_ID:?submit this script with sbatch}
if ((task >= ${#rates[@]} * ${#seeds[@]})); then
    echo "task $task is beyond the sweep; use --array=0-$((${#rates[@]} * ${#seeds[@]} - 1))" >&2
    exit 2
fi
rate=${rates[task / ${#seeds[@]}]}
seed=${seeds[task % ${#seeds[@]}]}

program=${SQUADTRAIN:-$(command -v squadtrain || echo ./squadtrain)}

# Near the time limit, have the run save and stop. Slurm itself sends SIGTERM to every process when it pre-empts,
# and requeues the job; passing that on would be a second signal, which exits without saving.
run='' out_of_time=false
trap 'out_of_time=true; kill -TERM "$run"' USR1
trap : TERM

# The folder depends only on the task, so a requeued task resumes, and a finished one just prints its summary.
"$program" "$@" --learning-rate "$rate" --seed "$seed" --output-dir "${SWEEP_DIR:-runs/sweep}/lr$rate-seed$seed" &
run=$!

# A signal ends a wait early.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?
if $out_of_time && ((status == 128 + 15)); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$task"
fi
exit "$status"
