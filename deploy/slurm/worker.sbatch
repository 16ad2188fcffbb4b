#!/usr/bin/env bash
# Lends an allocation's chips to a ttbench service, until they idle or the time limit nears.
#
#   sbatch [--gres=NAME:COUNT] worker.sbatch [flags of `ttbench worker`]
#
# It needs ttbench on the PATH, TTBENCH_DATABASE_URL and TTBENCH_BROKER_URL.
#
#SBATCH --job-name=ttbench-worker
#SBATCH --nodes=1
#SBATCH --gres=r5accel:p150a:1
# For one chip. By default a job may get a single core, on which ttnn and its compiler take turns.
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=4:00:00
# A case gets 30 s to end, and then the executor gets 75 s to close the chip.
#SBATCH --signal=B:TERM@150
set -euo pipefail

: "${TTBENCH_DATABASE_URL:?set it to the database of the service}"
: "${TTBENCH_BROKER_URL:?set it to the broker of the service}"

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
  set -- --device tt:all "$@"
fi

# Kernel caches race on NFS. This folder is local, and the node's next job finds it warm.
export TTBENCH_DATA=${TTBENCH_SCRATCH:-/tmp}/ttbench-$UID
mkdir -p "$TTBENCH_DATA"
if [[ -L $TTBENCH_DATA || ! -O $TTBENCH_DATA ]]; then
  echo "error: $TTBENCH_DATA is not a folder of yours; set TTBENCH_SCRATCH" >&2
  exit 1
fi
chmod 700 "$TTBENCH_DATA"
unset TTBENCH_HOST_NAME # that of the host where sbatch ran

exec ttbench worker --idle-exit 10m "$@"
