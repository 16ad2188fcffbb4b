"""Runs a rival change detector. A script, so that it can have a Python of its own.

Its argument names the rival. It reads a JSON list of series, and writes a list of indexes for each.
"""

import json
import sys


def otava(values):
    from otava.analysis import compute_change_points

    points, _weak = compute_change_points(values, window_len=50, max_pvalue=0.001, min_magnitude=0)
    return [point.index for point in points]


def asv(values):
    from asv.step_detect import detect_steps

    return [segment[0] for segment in detect_steps(values)[1:]]


def without_gaps(detect, values):
    positions = [index for index, value in enumerate(values) if value is not None]
    return [positions[index] for index in detect([values[index] for index in positions])]


if __name__ == "__main__":
    rival = {"otava": otava, "asv": asv}[sys.argv[1]]
    json.dump([without_gaps(rival, values) for values in json.load(sys.stdin)], sys.stdout)
