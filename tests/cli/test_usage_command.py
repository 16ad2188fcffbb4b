import csv
import json
from datetime import datetime, timedelta, timezone

import pytest

from tests.support.queue import Queue
from tests.support.usage import ran

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

FORMULA = '=HYPERLINK("x");\x1b[2J'


@pytest.fixture
def start(service):
    queue = Queue(service.database)
    queue.add_device(), queue.add_user("ann")
    start = datetime.now(timezone.utc) - timedelta(days=3)
    ran(queue, "ann", "host/cpu", start, 3 * 3600, 600, labels={"project": FORMULA})
    ran(queue, "admin", "host/cpu", start - timedelta(days=10), 3600, 30)
    return start


def test_the_table_has_the_heaviest_first_and_a_total(ttbench, start):
    assert [line.split() for line in ttbench("usage")[1].splitlines()[2:]] == [
        ["ann", "3.00", "0.00", "1", "10m", "10m"],
        ["admin", "1.00", "0.00", "1", "30s", "30s"],
        ["(all)", "4.00", "0.00", "2", "5m", "10m"],
    ]
    week = json.loads(ttbench("usage", "--since", "7d", "--by", "device", "--json")[1])
    assert [(row["key"], row["jobs"]) for row in week["items"]] == [("host/cpu", 1)]
    assert f"{start:%Y-%m-%d %H}:00  ann" in ttbench("usage", "--step", "hour")[1]
    assert "Nothing that matches" in ttbench("usage", "--label", "project=other")[1]


def test_a_spreadsheet_gets_users_text_as_text(ttbench, service, start):
    query = {"by": "label:project", "since": "2020-01-01"}
    printed = ttbench("usage", "--csv", *(f"--{key}={value}" for key, value in query.items()))[1]
    assert printed == service.http.get("/v1/usage", params=query | {"format": "csv"}).text
    labelled, other = csv.DictReader(printed.splitlines())
    assert labelled["label:project"].startswith("'=HYPERLINK") and "\x1b" not in printed
    assert (float(labelled["chip_seconds"]), other["label:project"]) == (10_800, "")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--by label", "use user, device or label:KEY"),
        ("--since 2026", "write a date as"),
        ("--since 999999999d", "too long ago"),
        ("--since 1d --until 2d", "the period is empty"),
        ("--step month", "'hour', 'day' or 'week'"),
        ("--csv --json", "not both"),
    ],
)
def test_bad_flags_are_explained(ttbench, flags, complaint):
    status, output = ttbench("usage", *flags.split())
    assert status == 1 and complaint in output
