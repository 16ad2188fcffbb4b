"""Run the named benchmarks, or all of them, one at a time. Nothing else should be running."""

import subprocess
import sys
from pathlib import Path


def main(names):
    known = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}; there are: {', '.join(known)}")
    missing, failed = [], []
    for name in names or known:
        print(f"## {name}\n", flush=True)
        command = [sys.executable, "-u", "-m", f"benchmarks.{name}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                missing += [line] * line.startswith("not found:")
        failed += [name] * bool(process.returncode)
    print("".join(dict.fromkeys(missing)) or "Every peer was found.")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
