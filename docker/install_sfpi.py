"""Unpack the SFPI release that ttnn names into ttnn, by the commands that `doctor` prints."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ttbench_worker.diagnosis.compiler import check_compiler


def main() -> None:
    ttnn = find_spec("ttnn")
    if ttnn is None or ttnn.origin is None:
        sys.exit("ttnn is not installed")
    root = Path(ttnn.origin).parent
    with TemporaryDirectory() as downloads:
        subprocess.run(["sh", "-c", "\n".join(check_compiler(root).remedy)], cwd=downloads)
    finding = check_compiler(root)
    if finding.status != "ok":
        sys.exit(finding.detail)
    print(finding.detail)


if __name__ == "__main__":
    main()
