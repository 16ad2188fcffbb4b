"""Jobs through a cluster and through the embedded stack, while their parts are broken."""

import sys
from tempfile import TemporaryDirectory

from benchmarks.support import chaos
from benchmarks.support.tables import print_table

RUNS = [("cluster", chaos.broken_cluster, 1050, 3), ("embedded", chaos.broken_embedded, 300, 3)]


def main(seed=7):
    rows, all_broken = [], []
    for name, stack, jobs, rounds in RUNS:
        with TemporaryDirectory() as folder, stack(folder) as system:
            counts, broken = chaos.run(system, jobs, rounds, int(seed))
        rows.append([name, *map(str, counts.values()), str(len(broken))])
        all_broken += broken
    print_table(["stack", *counts, "promises broken"], rows)
    sys.exit("\n".join(all_broken) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
