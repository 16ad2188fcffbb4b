"""The batch scripts under a real Slurm, on one node whose cards are made up."""

import json

import pytest

from tests.deploy.real.machine import Machine
from tests.support.queue import CASE
from tests.support.servers import until

pytestmark = pytest.mark.timeout(3600)

PREPARE = """
apt-get update
apt-get install --yes --no-install-recommends systemd dbus libpam-systemd iproute2 \
    munge slurmctld slurmd slurm-client
useradd --create-home ann
ln -s /opt/ttbench/bin/ttbench /usr/local/bin/
systemctl disable slurmctld slurmd
"""
CONFIGURATION = """
ClusterName=lab
SlurmctldHost=lab1(127.0.0.2)
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=r5accel
NodeName=lab1 NodeAddr=127.0.0.2 CPUs=16 RealMemory=65536 Gres=r5accel:p150a:4
PartitionName=all Nodes=lab1 Default=YES
"""
# Slurm resolves no name on a host whose only address is 127.0.0.1.
START = """
ip address add 127.0.0.2/8 dev lo
mkdir /dev/tenstorrent && (cd /dev/tenstorrent && touch 0 1 2 3)
systemctl start slurmctld slurmd
"""


@pytest.fixture(scope="module")
def node(images, tmp_path_factory):
    container = images.container("cpu-worker")
    container.change(PREPARE)
    files = {
        "etc/hosts": "127.0.0.1 localhost\n127.0.0.2 lab1\n",
        "etc/slurm/slurm.conf": CONFIGURATION,
        "etc/slurm/gres.conf": "Name=r5accel Type=p150a File=/dev/tenstorrent/[0-3]\n",
        "etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n",  # v2's refuses a host that has both
        "home/ann/suite.json": json.dumps([CASE]),
    }
    for name, text in files.items():
        (container.root / name).write_text(text)
    with Machine(container, tmp_path_factory.mktemp("node")) as node:
        node.as_root(START)
        until(lambda: node.succeeds("sinfo | grep idle"), "the node", 180, pause_s=1)
        yield node


def sbatch(node, script, arguments, settings=""):
    """Slurm's record of the job, once it has ended well."""
    command = f"sbatch --wait --parsable /clone/deploy/slurm/{script}.sbatch {arguments}"
    job = node.log_in("ann", f"cd; {settings}\n{command} || (cat slurm-*.out; false)")
    return node.as_root(f"scontrol --details show job {job}")


def test_a_suite_gets_a_card_cores_and_memory_and_its_results_are_kept(node):
    record = sbatch(node, "spatter", "-f suite.json --device cpu")
    assert "NumCPUs=4" in record and "Mem=16384" in record and "r5accel:p150a:1" in record
    results = json.loads(node.log_in("ann", "ttbench results --json"))
    assert [each["verified"] for each in results] == [True]


def test_a_worker_gets_the_same_and_leaves_when_idle(node):
    settings = """
        export TTBENCH_DATABASE_URL=sqlite:////tmp/lab.db
        export TTBENCH_BROKER_URL=sqla+sqlite:////tmp/broker.db
        ttbench db upgrade >&2
    """
    record = sbatch(node, "worker", "--device cpu --idle-exit 1s", settings)
    assert "NumCPUs=4" in record and "Mem=16384" in record and "JobState=COMPLETED" in record
