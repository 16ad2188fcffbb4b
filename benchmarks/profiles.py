"""Importing and opening a profile of 100,000 rows, against tt-perf-report printing it."""

import argparse
import csv
import os
import random
import shutil
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.support.tables import print_table
from tests.support.stack import TTBENCH, Embedded, environment

SAMPLE = "../shared/formats/tt-perf-report/bh_8xp150_deepseek_v3_d_p.csv"
DURATION = "DEVICE KERNEL DURATION [ns]"


def write_profile(sample, path, rows, devices, *, edited=False):
    """The sample's layer over and over, with noise. `edited` drops and adds an op in each."""
    with sample.open(newline="") as file:
        header, *layer = csv.reader(file)
    code, device, duration, start = map(
        header.index, ["OP CODE", "DEVICE ID", DURATION, "HOST START TS"]
    )
    kept = sorted({row[device] for row in layer})[:devices]
    layer = [row for row in layer if row[device] in kept]
    if edited:
        added = [["AddedOperation", *row[1:]] for row in layer if "Typecast" in row[code]]
        layer = [row for row in layer if "Typecast" not in row[code]] + added
    rng = random.Random(edited)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for number, row in enumerate(map(list, islice(cycle(layer), rows))):
            row[duration], row[start] = round(int(row[duration]) * rng.uniform(0.99, 1.01)), number
            writer.writerow(row)


def seconds(command, **options):
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True, **options)
    return time.perf_counter() - start


def measure(stack, sample, folder, rows, devices, peer):
    env = environment(url=stack.url, token=stack.token)
    file, name = folder / "ops.csv", f"model on {devices}"

    def imported(**how):
        write_profile(sample, file, rows, devices, **how)
        took = seconds([*TTBENCH, "import", file, "--name", name, "--card", "p150a"], env=env)
        return took, next(stack.client.profiles()).id

    _, head = imported(edited=True)
    importing, base = imported()
    opening = seconds([*TTBENCH, "profile", base], env=env)
    comparing = seconds([*TTBENCH, "profile", base, head], env=env)
    listing = seconds([*TTBENCH, "profile", base, "--all"], env=env)
    ours = [f"{each:.1f}" for each in (importing, opening, listing, comparing)]
    theirs = ["-", "-"]
    if peer:
        took = seconds([peer, file, "--ignore-signposts", "--no-summary"], cwd=folder)
        ratios = (took / (importing + each) for each in (opening, listing))
        theirs = [f"{took:.1f}", "{:.1f}, or {:.1f} with `--all`".format(*ratios)]
    return [str(devices), f"{file.stat().st_size / 1e6:.0f}", *ours, *theirs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 8])
    arguments = parser.parse_args()
    if not (sample := Path(os.environ.get("TTBENCH_PROFILE_SAMPLE", SAMPLE))).is_file():
        print("not found: a profile to repeat (set TTBENCH_PROFILE_SAMPLE to a per-op CSV)")
        return
    if not (peer := shutil.which(os.environ.get("TTBENCH_PERF_REPORT", ""))):
        print("not found: tt-perf-report (set TTBENCH_PERF_REPORT to its program)\n")
    with tempfile.TemporaryDirectory() as folder, Embedded(Path(folder), "cpu") as stack:
        rows = [
            measure(stack, sample, Path(folder), arguments.rows, devices, peer)
            for devices in arguments.devices
        ]
    print(f"Seconds for {arguments.rows:,} rows, each from the command's start to its end.\n")
    ours = ["Import", "Open", "Open with `--all`", "Compare two"]
    print_table(["Devices", "MB", *ours, "tt-perf-report", "Import and open, times as fast"], rows)


if __name__ == "__main__":
    main()
