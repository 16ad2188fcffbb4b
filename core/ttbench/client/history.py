"""What `Client.results` returns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ttbench.history.flat import COLUMNS, flat_row
from ttbench.models.results import Result

if TYPE_CHECKING:
    import pandas


class Results(Iterator[Result]):
    """Results, newest first, fetched a page at a time as they are wanted."""

    def __init__(self, results: Iterator[Result]) -> None:
        self._results = results

    def __next__(self) -> Result:
        return next(self._results)

    def to_pandas(self) -> "pandas.DataFrame":
        """The columns of the CSV export, and `label.KEY` for each label. It needs pandas."""
        import pandas

        frame = pandas.DataFrame(map(flat_row, self), columns=list(COLUMNS))
        return frame.join(pandas.DataFrame(list(frame.pop("labels"))).add_prefix("label."))
