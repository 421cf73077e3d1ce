"""How to read a table file. Every source and config has these options."""

import dataclasses
from collections.abc import Callable
from typing import Any, get_args

OPTION_HELP = {
    "encoding": "The text's encoding, if not UTF-8, UTF-16 or Windows-1252.",
    "separator": "The character between cells, or 'tab', if it is not found by itself.",
    "sheet": "The workbook's sheet, if several hold data.",
    "header_row": "The line or row of the column names, from 1, if it is not found by itself.",
    "missing": "Words that mean an empty cell, joined by commas, such as NA,NULL.",
    "decimal": "comma, if 1,5 is a number, or point.",
    "date_order": "dmy, mdy or ymd, where dates such as 01/02/2024 could be either.",
}
# These describe one file, so a model does not pass them on to the files that it scores.
FILE_OPTIONS = ("encoding", "separator", "sheet", "header_row")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """`OPTION_HELP` describes each. A source subclasses this, and hands itself to the reader."""

    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    missing: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    @property
    def missing_words(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, (self.missing or "").split(","))))

    def converter(self, column: str) -> Callable[[Any], Any] | None:
        """What a source does to each of a column's values before it becomes text, if anything."""
        return None


OPTION_TYPES = {field.name: get_args(field.type)[0] for field in dataclasses.fields(ReadOptions)}
