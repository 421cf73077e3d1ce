"""Rows of results as a Markdown table, for the sweeps and the benchmarks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Row = dict[str, Any]


class Column(NamedTuple):
    """A heading, the key of a row's value, and how to write that value."""

    heading: str
    key: str
    write: Callable[[Any], str] = str

    def cell(self, row: Row) -> str:
        value = row.get(self.key)
        return "" if value is None else self.write(value).replace("|", r"\|")


def markdown_table(columns: Sequence[Column], rows: Sequence[Row]) -> str:
    """Leaves out the columns that are empty throughout."""
    filled = [column for column in columns if any(column.cell(row) for row in rows)]
    lines = [[column.heading for column in filled]]
    lines += [[column.cell(row) for column in filled] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines if line)
