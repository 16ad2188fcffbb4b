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
# For one chip. By default a job may get a single core, on which ttnn and its compiler take turns.
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=1:00:00
# The executor gets 75 s to close the chip, and the rest is for saving the results.
#SBATCH --signal=B:TERM@180
set -euo pipefail

# Slurm may not hide the chips of other jobs. It gives places in gres.conf's list of nodes.
granted_addresses() {
  local gres=${TTBENCH_GRES:-r5accel} links range place
  local pattern="[=,]$gres(:[^ ,(]*)?[(]IDX:([0-9,-]+)[)]"
  if [[ ! $(scontrol --details show job "$SLURM_JOB_ID") =~ $pattern ]]; then
    echo "error: this job has no file of the GRES $gres; set TTBENCH_GRES, or give --device" >&2
    return 1
  fi
  mapfile -t links < <(printf '%s\n' "${TTBENCH_SYSTEM_ROOT:-}"/sys/class/tenstorrent/*/device | sort -V)
  for range in ${BASH_REMATCH[2]//,/ }; do
    for place in $(seq "${range%-*}" "${range#*-}"); do
      if [[ ! -e ${links[place]:-} ]]; then
        echo "error: Slurm granted chip $place, which the driver does not list" >&2
        return 1
      fi
      basename "$(readlink "${links[place]}")"
    done
  done
}

if [[ " $*" != *" --device"* ]]; then
  TT_VISIBLE_DEVICES=$(granted_addresses | paste -sd,)
  export TT_VISIBLE_DEVICES
  set -- --backend tenstorrent "$@"
fi

# On NFS, SQLite is unsafe and kernel caches race. So the run has a data folder on local disk.
scratch=$(mktemp -d "${TTBENCH_SCRATCH:-${TMPDIR:-/tmp}}/ttbench-XXXXXXXX")
in_scratch=(env -u TTBENCH_URL -u TTBENCH_TOKEN -u TTBENCH_DATABASE_URL -u TTBENCH_BROKER_URL
  -u TTBENCH_HOST_NAME TTBENCH_DATA="$scratch")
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
    (umask 077 && mkdir -p "$data") &&
      flock "$data/import.lock" ttbench import --as-me "$results"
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
