"""Public series with labelled changes, read from a folder that is not part of this repository.

talos/        Firefox timings and labels from mozilla/treeherder (MPL 2.0)
tigerbeetle/  a database benchmark from apache/otava, contributed by Henrik Ingo (Apache 2.0)
tcpd/         van den Burg and Williams, arXiv:2003.06222, each marked by five annotators
"""

import json

TOLERANCE = 5


def read(path):
    return json.loads(path.read_text())


def performance(folder):
    """{name: (values, the labelled indexes)}"""
    series = {}
    for name, labels in read(folder / "talos/labels.json").items():
        rows = read(folder / f"talos/{name}.json")["test_runs"]
        series[name] = [row[3] for row in rows], labels["indexes"]
    tigerbeetle = read(folder / "tigerbeetle/tigerbeetle.json")
    return series | {"tigerbeetle": (tigerbeetle["values"], tigerbeetle["sketch_marks"])}


def general(folder):
    """{name: (values, each annotator's indexes)}"""
    return {
        name: (read(folder / f"tcpd/{name}.json")["series"][0]["raw"], list(marks.values()))
        for name, marks in read(folder / "tcpd/annotations.json").items()
    }


def matches(labels, found):
    """How many labels have a detection within the tolerance. A detection serves only one."""
    unused = set(found)
    for label in sorted(labels):
        near = [index for index in unused if abs(index - label) <= TOLERANCE]
        if near:
            unused.remove(min(near, key=lambda index: (abs(index - label), index)))
    return len(set(found)) - len(unused)


def annotators_f1(annotations, found):
    """TCPD's score: precision against all marks, recall for each annotator, and 0 as a change."""
    found = {0, *found}
    marks = [{0, *indexes} for indexes in annotations]
    precision = matches(set().union(*marks), found) / len(found)
    recall = sum(matches(each, found) / len(each) for each in marks) / len(marks)
    return 2 * precision * recall / (precision + recall)
