"""What `Client.results` returns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ttbench.history.flat import COLUMNS, flat_row
from ttbench.history.metrics import named_metrics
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
        """The columns of the CSV export, then `label.KEY` and `metric.NAME`. It needs pandas."""
        import pandas

        rows, metrics = [], []
        for result in self:
            rows.append(flat_row(result))
            metrics.append({metric.name: metric.value for metric in named_metrics(result)})
        frame = pandas.DataFrame(rows, columns=list(COLUMNS))
        labels = pandas.DataFrame(list(frame.pop("labels"))).add_prefix("label.")
        return frame.join(labels).join(pandas.DataFrame(metrics).add_prefix("metric."))
