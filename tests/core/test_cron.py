from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttbench.cron import next_time
from ttbench.errors import InvalidInput

# Days on which the clocks change: by an hour, by half of one, and at midnight.
CHANGES = [
    ("America/Toronto", datetime(2026, 3, 8, tzinfo=timezone.utc)),
    ("America/Toronto", datetime(2026, 11, 1, tzinfo=timezone.utc)),
    ("Australia/Lord_Howe", datetime(2026, 4, 5, tzinfo=timezone.utc)),
    ("Australia/Lord_Howe", datetime(2026, 10, 4, tzinfo=timezone.utc)),
    ("America/Santiago", datetime(2026, 9, 6, tzinfo=timezone.utc)),
    ("Asia/Kathmandu", datetime(2026, 6, 1, tzinfo=timezone.utc)),
]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=timezone.utc)


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2026-03-08 05:00", "2026-03-08 07:00"),  # 02:30 is left out: 03:00
        ("30 1 * * *", "2026-11-01 05:00", "2026-11-01 05:30"),  # the first 01:30
        ("30 1 * * *", "2026-11-01 06:10", "2026-11-02 06:30"),  # and not the second
        ("30 * * * *", "2026-11-01 05:30", "2026-11-01 06:30"),  # but every hour has its turn
        ("@daily", "2026-07-01 12:00", "2026-07-02 04:00"),
    ],
)
def test_times_in_toronto(cron, after, expected):
    assert next_time(cron, "America/Toronto", utc(after)) == utc(expected)


@given(st.sampled_from(CHANGES), st.integers(0, 3), st.integers(0, 59), st.integers(0, 3600))
def test_a_daily_time_comes_once_a_day_however_late_each_firing_is(change, hour, minute, late_s):
    zone, day = ZoneInfo(change[0]), change[1]
    time, days = (day - timedelta(hours=36)).replace(tzinfo=zone), []
    for _ in range(4):
        due = next_time(f"{minute} {hour} * * *", zone.key, time)
        assert due > time
        local = due.astimezone(zone)
        assert local.date() == day.date() or (local.hour, local.minute) == (hour, minute)
        days.append((local.date() - day.date()).days)
        time = due + timedelta(seconds=late_s)
    assert days == [-1, 0, 1, 2]


@given(st.sampled_from(CHANGES), st.integers(-86_400, 86_400))
def test_every_quarter_of_an_hour_goes_on_through_a_change_of_the_clocks(change, offset_s):
    time = change[1] + timedelta(seconds=offset_s)
    assert timedelta() < next_time("*/15 * * * *", change[0], time) - time <= timedelta(minutes=15)


@pytest.mark.parametrize(
    ("cron", "zone", "complaint"),
    [
        ("* * * * * *", "UTC", "five fields"),
        ("61 * * * *", "UTC", "bad minute"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 * * 5L/2", "UTC", "bad"),
        ("0 0 */30 2 MON#5", "UTC", "never due"),
        ("@daily", "Toronto", "no time zone"),
    ],
)
def test_what_cannot_be_due_is_refused(cron, zone, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        next_time(cron, zone, utc("2026-01-01"))
