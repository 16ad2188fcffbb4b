"""Change detection beside Apache Otava's and asv's. No figure here depends on the machine's load.

TTBENCH_PEER_PYTHON  a Python with apache-otava==0.8.0 and asv==0.6.6 (default: this one)
TTBENCH_SERIES       the folder of labelled series (default: ../shared/series)
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean

from benchmarks.support import labelled_series, seeded_series
from benchmarks.support.tables import print_table
from ttbench.analysis import detect_changes

PEER_PYTHON = os.environ.get("TTBENCH_PEER_PYTHON", sys.executable)
PEER_SCRIPT = Path(__file__).parent / "support/detection_peers.py"
PEERS = {"Otava": "apache-otava==0.8.0", "asv": "asv==0.6.6"}
SERIES = Path(os.environ.get("TTBENCH_SERIES", Path(__file__).parents[2] / "shared/series"))

FIRST_SEED = 1_000_000  # the detector was tuned on seeds below 10,000
STEADY_SERIES = 400
STEPPED_SERIES = 200
STEP = 0.05
TOLERANCE = 3


def ours(many):
    return [[change.index for change in detect_changes(values)] for values in many]


def peer(name):
    def detect(many):
        command = [PEER_PYTHON, PEER_SCRIPT, name.lower()]
        return json.loads(subprocess.check_output(command, input=json.dumps(many), text=True))

    return detect


def installed_detectors():
    detectors = {"ttbench": ours}
    for name, package in PEERS.items():
        probe = subprocess.run([PEER_PYTHON, "-c", f"import {name.lower()}"], capture_output=True)
        if probe.returncode == 0:
            detectors[name] = peer(name)
        else:
            print(f"not found: {name} (pip install {package}, or set TTBENCH_PEER_PYTHON)")
    return detectors


def print_part(title, header, rows):
    print(f"### {title}\n")
    print_table(header, rows)


def seeded(detectors):
    alarms, finds = [], []
    for name, noise in seeded_series.NOISES.items():
        steady = [seeded_series.make(noise, FIRST_SEED + n, 0)[0] for n in range(STEADY_SERIES)]
        stepped = [
            seeded_series.make(noise, 2 * FIRST_SEED + n, STEP) for n in range(STEPPED_SERIES)
        ]
        alarms.append([name])
        finds.append([name])
        for detect in detectors.values():
            found = detect(steady + [values for values, _ in stepped])
            hits = [
                any(abs(index - truth) <= TOLERANCE for index in indexes)
                for indexes, (_, truth) in zip(found[STEADY_SERIES:], stepped, strict=True)
            ]
            alarms[-1].append(f"{mean(map(bool, found[:STEADY_SERIES])):.1%}")
            finds[-1].append(f"{mean(hits):.1%}")
    header = ["Noise", *detectors]
    print_part(f"False alarms in {STEADY_SERIES} series with no step", header, alarms)
    title = f"A {STEP:.0%} step found within {TOLERANCE} points, in {STEPPED_SERIES} series"
    print_part(title, header, finds)


def performance(detectors):
    series = labelled_series.performance(SERIES)
    many, labels = zip(*series.values(), strict=True)
    columns = [
        [*series, "F1, pooled", "F1, mean of series"],
        [*(str(len(x)) for x in labels), "", ""],
    ]
    for detect in detectors.values():
        counts = [
            (labelled_series.matches(marks, found), len(found), len(marks))
            for marks, found in zip(labels, detect(many), strict=True)
        ]
        scores = f1(*map(sum, zip(*counts, strict=True))), mean(f1(*each) for each in counts)
        cells = [f"{matched} / {reported}" for matched, reported, _ in counts]
        columns.append(cells + [f"{score:.3f}" for score in scores])
    title = "Performance series: matched / reported"
    print_part(title, ["Series", "Labels", *detectors], zip(*columns, strict=True))
    print("\nData: mozilla/treeherder (MPL 2.0); apache/otava, by Henrik Ingo (Apache 2.0).")


def f1(matched, reported, labels):
    return 2 * matched / (reported + labels) if reported + labels else 1.0


def general(detectors):
    many, annotations = zip(*labelled_series.general(SERIES).values(), strict=True)
    answers = {name: detect(many) for name, detect in detectors.items()}
    answers["reporting nothing"] = [[] for _ in many]
    scores = [mean(map(labelled_series.annotators_f1, annotations, x)) for x in answers.values()]
    row = ["Mean F1", *(f"{score:.3f}" for score in scores)]
    print_part(f"TCPD: {len(many)} general series", ["", *answers], [row])
    print("\nData: van den Burg and Williams, arXiv:2003.06222, marked by five annotators.")


def main():
    detectors = installed_detectors()
    seeded(detectors)
    if SERIES.is_dir():
        performance(detectors)
        general(detectors)
    else:
        print("\nnot found: the labelled series (set TTBENCH_SERIES; see docs/statistics.md)")


if __name__ == "__main__":
    main()
