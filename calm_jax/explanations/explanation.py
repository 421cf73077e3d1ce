"""One explanation: its numbers, and the figure that is drawn from them."""

import dataclasses
import html
import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from common_jax.reporting import figures
from common_jax.reporting.spreadsheet import write_csv

MISSING = "missing"


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """`table` has every row; the figure may show only the leading ones, and then says so."""

    title: str
    table: pd.DataFrame
    draw: Callable[[str, pd.DataFrame], "figures.Figure"] = dataclasses.field(repr=False)

    def figure(self) -> "figures.Figure":
        """A new Matplotlib figure, unknown to pyplot."""
        return self.draw(self.title, self.table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the figure as .svg, .pdf or .png, or the table as .csv."""
        if Path(path).suffix.lower() == ".csv":
            unnamed = self.table.index.name is None
            write_csv(Path(path), self.table.reset_index(drop=unnamed, allow_duplicates=True))
        else:
            figures.save_figure(self.figure(), path)

    def _repr_html_(self) -> str:
        return f'<img src="{figures.figure_uri(self.figure())}" alt="{html.escape(self.title)}">'


class Explanations(dict[str, Explanation]):
    """Several by name, which a notebook shows side by side."""

    def _repr_html_(self) -> str:
        return " ".join(each._repr_html_() for each in self.values())


def truncated_title(title: str, shown: int, rows: int) -> str:
    """`title`, with a note if the figure leaves rows out."""
    return title if shown >= rows else f"{title} (first {shown:,} of {rows:,})"
