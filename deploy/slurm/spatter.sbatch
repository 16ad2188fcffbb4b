#!/usr/bin/env bash
# Runs `ttbench spatter` in an allocation, with no servers, and keeps its results.
#
#   sbatch [--gres=NAME:COUNT] spatter.sbatch -f uniform-stride [more flags of `ttbench spatter`]
#
# It needs ttbench on the PATH. Afterwards the results are in `ttbench results`, and in
# ttbench-JOB.jsonl beside Slurm's output.
#
#SBATCH --job-name=ttbench-spatter
#SBATCH --nodes=1
#SBATCH --gres=r5accel:p150a:1
#SBATCH --time=1:00:00
# The executor gets 75 s to close the chip, and the rest is for saving the results.
#SBATCH --signal=B:TERM@180
set -euo pipefail

if [[ " $*" != *" --device"* ]]; then
  # Slurm hides the chips of other jobs only through cgroups.
  config=$(scontrol show config)
  if [[ ! $config =~ task/cgroup || ! $config =~ ConstrainDevices\ *=\ *yes ]]; then
    echo "error: this Slurm does not constrain devices, so name your chip with --device" >&2
    exit 1
  fi
  set -- --backend tenstorrent "$@"
fi

# On NFS, SQLite is unsafe and kernel caches race. So the run has a data folder on local disk.
scratch=$(mktemp -d "${TTBENCH_SCRATCH:-${TMPDIR:-/tmp}}/ttbench-XXXXXXXX")
in_scratch=(env -u TTBENCH_URL -u TTBENCH_DATABASE_URL -u TTBENCH_BROKER_URL -u TTBENCH_HOST_NAME
  TTBENCH_DATA="$scratch")
results=$PWD/ttbench-$SLURM_JOB_ID.jsonl

run_until_signal() {
  "${in_scratch[@]}" ttbench spatter "$@" &
  local run=$! status=0
  trap 'trap "" TERM; kill "$run"' TERM
  wait "$run" || status=$?
  trap "" TERM
  wait # the signal ends the first wait before the run has stopped
  return "$status"
}

import_results() {
  if [[ -n ${TTBENCH_URL:-} ]]; then
    ttbench import --as-me "$results"
  else
    local data=${TTBENCH_DATA:-$HOME/.local/share/ttbench}
    # Jobs on other nodes may be ending too, and SQLite bears one host at a time.
    (umask 077 && mkdir -p "$data") && flock "$data/import.lock" ttbench import "$results"
  fi
}

status=0
run_until_signal "$@" || status=$?

if ! "${in_scratch[@]}" ttbench export --output "$results"; then
  echo "error: the results are only in $scratch on $HOSTNAME" >&2
  exit 1
fi
rm -rf "$scratch"

if [[ ! -s $results ]]; then
  rm "$results"
elif ! import_results; then
  echo "error: the results were not imported; try: ttbench import --as-me $results" >&2
  exit 1
fi
exit "$status"
