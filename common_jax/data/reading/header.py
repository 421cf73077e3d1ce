"""Finds the header among the rows of a CSV file or a sheet, and lines the others up under it."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from common_jax.data.reading.limits import check_columns
from common_jax.data.reading.quoting import NO_VALUE
from common_jax.data.reading.text_formats import SAMPLE_ROWS, Grid, cell_form, usual_width
from common_jax.data.reading.units import is_listed_unit
from common_jax.errors import InputError

_MOST_COMMENTS, _FEWEST_IDS = 1000, 10
_TOTALS = ("total", "totals", "grand total", "sum")

logger = logging.getLogger(__name__)


def under_header(
    grid: Grid, path: Path, unit: str, header_row: int | None, *, ragged: bool = False
) -> Grid:
    """Yields the header, then each row below it with a cell a column.

    Unless rows may be `ragged`, as a sheet's are, one of another length is an error. An empty line
    is no row, except between the cells of a single column.
    """
    if header_row is not None:
        grid = itertools.dropwhile(lambda row: row[0] < header_row, grid)
    else:
        grid = itertools.dropwhile(lambda row: _is_blank(row[1]), grid)
    head = list(itertools.islice(grid, SAMPLE_ROWS))
    if header_row is not None and not (head and head[0][0] == header_row and any(head[0][1])):
        raise InputError(
            f"{path} has no header at {unit} {header_row}. Correct data.header_row, which counts "
            "from 1."
        )
    if not head:
        raise InputError(f"{path} is empty. It needs a header and a row a record.")
    # Comments must not crowd the table out of the sample.
    for first in range(_MOST_COMMENTS):
        if not (_is_comment(head[first][1]) and (more := next(grid, None))):
            break
        head.append(more)
    rows = [row for _, row in head]
    table = list(itertools.dropwhile(_is_comment, rows)) or rows
    width = max(map(len, rows)) if ragged else usual_width(table)
    check_columns(width, path)
    titles = 0 if header_row is not None else _count_titles(rows, width, ragged)
    if header_row is None and _is_comment(rows[titles]):
        titles += _count_comments(head[titles:], width, ragged, f"{path}, {unit}")
    header_place, header = head[titles]
    if titles:
        logger.warning(
            f"{path}: took {unit} {header_place} as the header, and what is above it as a title. "
            "If that is wrong, set data.header_row."
        )
    names = header + [""] * (width - len(header))
    yield header_place, names

    records = [(place, row) for place, row in head[titles + 1 :] if not _is_blank(row)]
    sample = [row for _, row in records]
    if len(records) > 1 and _holds_units(sample, f"{path}, {unit} {records[0][0]}"):
        logger.info("%s, %s %d: skipped a row of units", path, unit, records[0][0])
        head.remove(records[0])
        del sample[0]

    gap: list[int] = []
    rest = _without_totals(itertools.chain(head[titles + 1 :], grid), sample, f"{path}, {unit}")
    for place, row in rest:
        if not row or (len(row) != len(names) and _is_blank(row)):
            if ragged or len(names) == 1:
                gap.append(place)
            continue
        if gap:
            yield from ((empty, [""] * len(names)) for empty in gap)
            gap.clear()
        if row == header and len(header) > 1:
            logger.warning("%s, %s %d: skipped a repeat of the header", path, unit, place)
        elif len(row) == len(names):
            yield place, row
        elif len(row) < len(names) and (ragged or _is_blank(names[len(row) :])):
            yield place, row + [""] * (len(names) - len(row))
        else:
            raise _misaligned(f"{path}, {unit} {place}", len(row), len(header), header_place)


def are_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether a header is plainly no record, and no title above the real header."""
    names, values = _names_and_values(header, rows)
    if len(rows) > 2 and (below := _names_and_values(rows[0], rows[1:]))[0] > below[1]:
        return False
    in_lower_case = all(name.islower() and " " not in name for name in header)
    return names > 2 * values or (in_lower_case and not values)


def _holds_units(rows: list[list[str]], where: str) -> bool:
    """Whether the first row gives its columns' units. It refuses a second row of names."""

    def is_missing(cell: str) -> bool:
        return bool(NO_VALUE.fullmatch(cell.strip())) and not is_listed_unit(cell)

    first, *others = (["" if is_missing(cell) else cell for cell in row] for row in rows)
    if _names_and_values(first, others)[1]:
        return False
    words = []
    for cell, *column in itertools.zip_longest(first, *others, fillvalue=""):
        forms = [cell_form(each) for each in column if each]
        if cell and forms.count("0") > 0.8 * len(forms):
            words.append(cell.lstrip("#"))
    if any(map(is_listed_unit, words)):
        return True
    if len(set(words)) > 1 and len(others) > 1:
        raise InputError(
            f"{where} has words where the rows below have numbers, so it seems to hold units or "
            "more column names. Remove it; if it is a record, move it below another."
        )
    return False


def _without_totals(grid: Grid, sample: list[list[str]], where: str) -> Grid:
    """Holds back a row that starts with "Total", and drops it if no record follows."""
    held: list[tuple[int, list[str]]] = []
    for place, row in grid:
        if held and _is_blank(row):
            held.append((place, row))
            continue
        yield from held
        held = [(place, row)] if row and _holds_totals(row, sample) else []
        if not held:
            yield place, row
    if held:
        logger.info("%s %d: skipped a row of totals", where, held[0][0])


def _holds_totals(row: list[str], sample: list[list[str]]) -> bool:
    """The word is also a value, as of a gastrectomy, but not in a column of numbers or ids."""
    if row[0].strip(" :").lower() not in _TOTALS:
        return False
    others = [other for other in sample if other is not row]
    firsts = [other[0].strip(" :").lower() for other in others]
    if not others or set(firsts) & set(_TOTALS):
        return False
    columns = itertools.zip_longest(row, *others, fillvalue="")
    has_gap = any(not cell and all(column) for cell, *column in columns)
    stands_out = len(others) >= _FEWEST_IDS and (has_gap or len(set(firsts)) == len(firsts))
    return stands_out or all("0" in cell_form(first) for first in firsts)


def _count_titles(rows: list[list[str]], width: int, ragged: bool) -> int:
    """Counts the first rows that fill too few of the table's columns to be their names."""
    filled = [{n for n, cell in enumerate(row) if cell.strip()} for row in rows]
    used = set().union(*(f for f, r in zip(filled, rows, strict=True) if ragged or len(r) == width))
    for number, columns in enumerate(filled):
        # The column of row numbers that pandas and R write has no name.
        count = len(columns | {min(used, default=0)})
        is_a_note = count == 2 < len(used) and not all(filled[number + 1 : number + 5])
        if columns and 2 * count > len(used) and not is_a_note:
            return number
    return 0


def _count_comments(head: list[tuple[int, list[str]]], width: int, ragged: bool, where: str) -> int:
    """Counts the rows above the header, where the first starts with "#", as a name also may."""
    rows = [row for _, row in head]
    comments = len(list(itertools.takewhile(_is_comment, rows)))
    if comments == len(rows):
        return next((n for n, row in enumerate(rows) if _names_ids(row)), 0)
    below = comments + _count_titles(rows[comments:], width, ragged)
    names, values = _names_and_values(rows[below], rows[below + 1 :])
    if names > 2 * values:
        return below
    filled = sum(
        not _is_blank(column) for column in itertools.zip_longest(*rows[below:], fillvalue="")
    )
    wide = [n for n in range(comments) if filled <= sum(map(bool, rows[n])) <= width]
    of_ids = [n for n in wide if _names_ids(rows[n])]
    if len(of_ids) == 1 or (len(wide) == 1 and values > 2 * names):
        return (of_ids or wide)[0]
    if not wide and not values:
        return below
    raise InputError(
        f"{where} {head[0][0]} starts with #, and could be a comment or the header. Set "
        f"data.header_row={head[below][0]} if the column names are below such rows, or else the "
        "number of the row that holds them."
    )


def _names_and_values(row: list[str], others: list[list[str]]) -> tuple[int, int]:
    """Counts the cells of `row` that stand out from their column, and those that belong in it."""
    names = values = 0
    columns = itertools.zip_longest(row, *(o for o in others if o != row), fillvalue="")
    for cell, *column in (map(cell_form, cells) for cells in columns):
        forms = list(filter(None, column))
        if cell and (cell == "0" or cell in forms):
            values += 1
        elif cell and forms:  # Nothing stands out from free text.
            names += set(forms) == {"0"} or 2 * len(set(forms)) <= len(forms)
    return names, values


def _names_ids(row: Sequence[str]) -> bool:
    return len(row) > 1 and row[0].replace(" ", "").lower() in ("#", "#id")


def _is_comment(row: Sequence[str]) -> bool:
    return _is_blank(row) or row[0].lstrip().startswith("#")


def _is_blank(row: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in row)


def _misaligned(where: str, cells: int, columns: int, header_place: int) -> InputError:
    return InputError(
        f"{where}: {cells} cells under a header of {columns}. Every row needs a cell a column, and "
        "a cell that holds the separator or a line break needs double quotes. Remove any total or "
        f"remark below the table. If the header is not at {header_place}, set data.header_row."
    )
