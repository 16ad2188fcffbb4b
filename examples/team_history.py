"""Print a team's history with made-up figures, to try lines on. docs/history.md walks through it.

python examples/team_history.py > history.jsonl
"""

import json
import random
from datetime import datetime, timedelta, timezone

START = datetime(2026, 3, 1, 2, tzinfo=timezone.utc)
HOSTS = {"lab1": 1.0, "lab2": 1.25}  # how long each takes, as a factor
noise = random.Random(0)


def result(night: int, branch: str, factor: float) -> str:
    host = list(HOSTS)[night % 2]
    chip = {"backend": "tenstorrent", "arch": "blackhole", "card": "p150a"}
    return json.dumps(
        {
            "kind": "spatter",
            "name": "example",
            "created_at": (START + timedelta(days=night)).isoformat(),
            "labels": {"branch": branch, "commit": f"{branch[0]}{night:02}"},
            "config": {"kernel": "gather", "pattern": [0, 4, 8, 12], "count": 65536},
            "verified": True,
            "fidelity": "measured",
            "bytes": 2**21,
            "time_s": 100e-6 * factor * HOSTS[host] * noise.gauss(1, 0.01),
            "device": chip | {"name": f"{host}/0000:01:00.0"},
            "software": {"ttnn": "0.80.0" if night >= 24 else "0.79.0"},
        }
    )


for night in range(40):
    print(result(night, "main", 1.1 if night >= 24 else 1))
    if 8 <= night < 22:
        print(result(night, "tiling", 1.5))
