"""Running the deployment files' own tools."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.needs import need_program
from ttbench_worker.serve import _LEAVING_S
from ttbench_worker.settings import WorkerSettings

ROOT = Path(__file__).parents[2]
PATH_WITH_TTBENCH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
LONGEST_STOP_S = WorkerSettings.model_fields["stop_grace_s"].default + _LEAVING_S


def run(*command, cwd=ROOT, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def checker(name):
    return need_program(name, f"{name}: .ci/install-deploy-tools does")


def kubernetes_tree_with_every_option(folder):
    """A copy of the tree, with every line that it offers in a comment."""
    tree = shutil.copytree(ROOT / "deploy/kubernetes", folder / "tree")
    for file in (tree / "kustomization.yaml", tree / "base/card-worker.yaml"):
        file.write_text(re.sub(r"(?m)^( *)# ( *(?:- |\w+:))", r"\1\2", file.read_text()))
    return tree
