"""A report of usage as a spreadsheet, and its figures as people read them."""

import csv
import io

from ttbench.history.flat import csv_cell
from ttbench.models.usage import Usage, UsageRow

_UNITS = (("chip-hours", 3600), ("chip-minutes", 60), ("chip-seconds", 1))


def to_csv(usage: Usage) -> str:
    """A row for each key, or for each of its steps if the report has steps."""
    text = io.StringIO()
    # Text is always quoted, as a spreadsheet may split at semicolons or tabs too.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([usage.by, *list(UsageRow.model_fields)[1:]])
    for row in usage.steps if usage.step else usage.items:
        writer.writerow(map(csv_cell, row.model_dump(mode="json").values()))
    return text.getvalue()


def unit_for(chip_seconds: float) -> tuple[str, int]:
    """The name and the seconds of a unit that suits this much use."""
    return next((unit for unit in _UNITS if chip_seconds >= 2 * unit[1]), _UNITS[-1])


def mean_chips(usage: Usage, row: UsageRow) -> float:
    """The chips held at an average moment. For a single chip, that is how busy it was."""
    return row.chip_seconds / (usage.until - usage.since).total_seconds()
