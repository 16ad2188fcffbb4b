"""When a cron expression is next due, in a time zone."""

from datetime import datetime, timezone
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from ttbench.errors import InvalidInput

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_ADVICE = "give minute, hour, day of month, month and day of week, as in '0 2 * * MON-FRI'"


def next_time(cron: str, zone: str, after: datetime) -> datetime:
    """The first time after that one, in UTC. A fixed time of day comes once on the days that
    the clocks change, as in Debian's cron."""
    if zone not in _zones():
        advice = "give an IANA name, such as America/Toronto or UTC"
        raise InvalidInput(f"there is no time zone {zone!r}: {advice}", field="timezone")
    spelled = _SHORTHANDS.get(cron.strip().lower(), cron)
    if len(spelled.split()) != 5:  # cronsim would read a sixth as seconds
        raise InvalidInput(f"{cron!r} does not have five fields: {_ADVICE}", field="cron")
    try:
        times = CronSim(spelled, after.astimezone(ZoneInfo(zone)))
    except (CronSimError, AssertionError, TypeError) as error:  # the last two for such as 1#2/2
        fault = str(error).lower() if isinstance(error, CronSimError) else "bad step"
        raise InvalidInput(f"{cron!r} has a {fault}: {_ADVICE}", field="cron") from None
    # During the second pass of a repeated hour, cronsim gives times of the first, which are past.
    for time in times:
        if (found := time.astimezone(timezone.utc)) > after:
            return found
    raise InvalidInput(f"{cron!r} is never due", field="cron")


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"}  # which would differ between the APIs' hosts
