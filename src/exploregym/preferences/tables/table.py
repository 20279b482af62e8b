"""Tables of text cells: header detection, numeric columns, and source locations for error messages."""

import os
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from exploregym._utils.validation import make_name_error
from exploregym.preferences.tables import number_parsing
from exploregym.preferences.tables.column_names import get_name_priority, is_list_header, normalize_name
from exploregym.preferences.tables.file_formats import Grid, UncomputedFormula, format_cell, read_file, read_frame
from exploregym.preferences.tables.number_parsing import is_missing, is_numeric_column, parse_cell

type TableSource = str | os.PathLike[str] | pd.DataFrame | Iterable[str]
"""A file path, a DataFrame, or a list of names."""

LIST_LABEL = "the list"
_HEADER_SEARCH_ROWS = 50
format_value = reprlib.Repr(maxstring=80).repr
"""Return the `repr` of a cell, abbreviated for an error message."""


@dataclass(frozen=True)
class FileOptions:
    """A workbook's `sheet`, a text file's `encoding`, and the `decimal` mark ("." or ",") of ambiguous numbers."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")


@dataclass
class Table:
    """Columns of text cells.

    Attributes:
        label: the name of the source in messages.
        directory: the base of relative paths in cells.
        columns: the cells by column name.
        row_numbers: the 1-based number of each row in the source.
        notes: messages about skipped rows and sheets.
        delimiter: the field delimiter, or "" if the source has none.
        decimal: the decimal mark that the user provided.
    """

    label: str
    directory: Path
    columns: dict[str, list[str]]
    row_numbers: list[int]
    notes: list[str]
    delimiter: str
    decimal: str | None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def format_location(self, row: int, column: str) -> str:
        """Return the source, row number and column of the cell at index `row`, for an error message."""
        return f"{self.label}, row {self.row_numbers[row]}, column {column!r}"

    def make_cell_error(self, row: int, column: str, problem: str) -> ValueError:
        """Return an error that gives the location and value of a cell, followed by `problem`."""
        return ValueError(f"{self.format_location(row, column)}: {format_value(self.columns[column][row])} {problem}")

    def find_column(self, *names: str) -> str | None:
        """Return the column that matches the first of `names`, ignoring case, spaces and underscores, or None."""
        columns = {normalize_name(column): column for column in self.columns}
        return next((columns[key] for key in map(normalize_name, names) if key in columns), None)

    def resolve_column(self, name: str) -> str:
        """Like `find_column`, but raise `ValueError` if no column matches `name`."""
        if (column := self.find_column(name)) is None:
            raise ValueError(f"{self.label}: {make_name_error('column', name, self.columns)}")
        return column

    def get_cells(self, column: str) -> list[str]:
        """Return the cells of `column`, or raise `ValueError` if one is a formula with no cached value."""
        if UncomputedFormula in (types := list(map(type, self.columns[column]))):
            advice = "open and save the workbook in a spreadsheet program, or ignore the column"
            problem = f"is a formula with no cached value; {advice}"
            raise self.make_cell_error(types.index(UncomputedFormula), column, problem)
        return self.columns[column]

    def parse_numbers(self, column: str, advice: str = "") -> np.ndarray:
        """Return `column` as floats, with NaN for missing cells.

        Raises:
            ValueError: if a cell is ambiguous, is not a number, or differs from its column in decimal mark or unit.
                `advice` is appended to the last three messages.
        """
        cells = self.get_cells(column)
        counts = Counter(cells)
        if all(map(number_parsing.PLAIN_NUMBER.fullmatch, counts)):
            return np.array(cells, dtype=float)
        parsed = {cell: parse_cell(cell) for cell in counts if not is_missing(cell)}
        ambiguous = next((cell for cell, (values, _) in parsed.items() if len(set(values.values())) > 1), None)
        mark = number_parsing.infer_decimal_mark(parsed.values()) or (self._infer_mark(column) if ambiguous else ".")
        if mark is None:
            low, high = sorted(parsed[ambiguous or ""].values.values(), key=abs)
            problem = f"could be {low:g} or {high:g}; pass the decimal mark with --decimal"
            raise self.make_cell_error(cells.index(ambiguous or ""), column, problem)
        units = Counter(unit for values, unit in parsed.values() if values)
        # A bare number among prices is a price, but 900 among 1.2k and 3k is not 900k.
        if len(units) > 1 and all(unit in number_parsing.CURRENCY_SYMBOLS for unit in units):
            del units[""]
        expected_unit = max(units, key=units.__getitem__, default="")
        for cell, (values, unit) in parsed.items():
            if not values:
                problem = "is not a number"
            elif mark not in values:
                problem = f"does not use the decimal mark {mark!r} as the rest of its column does"
            elif unit != expected_unit and unit in units:
                problem = "is not in the same unit as the rest of its column"
            else:
                continue
            raise self.make_cell_error(cells.index(cell), column, problem + advice)
        return np.array([parsed[cell].values[mark] if cell in parsed else np.nan for cell in cells])

    def _infer_mark(self, column: str) -> str | None:
        """Return the decimal mark of a column that is valid with both, from the rest of the table."""
        cells = (cell for cells in self.columns.values() if is_numeric_column(cells[:200]) for cell in cells[:5000])
        if mark := self.decimal or number_parsing.infer_decimal_mark(map(parse_cell, cells)):
            return mark
        # A semicolon delimiter suggests decimal commas, a comma suggests points, and a tab suggests neither.
        has_commas = any("," in cell for cell in self.columns[column])
        return "." if self.delimiter == "," or not (self.delimiter == ";" or has_commas) else None

    def drop_rows(self, rows: Iterable[int]) -> None:
        """Delete the rows at these indices."""
        if dropped := set(rows):
            is_kept = [row not in dropped for row in range(len(self))]
            self.row_numbers = list(compress(self.row_numbers, is_kept))
            self.columns = {column: list(compress(cells, is_kept)) for column, cells in self.columns.items()}


def read_table(
    source: TableSource,
    options: FileOptions | None = None,
    *,
    known_column: str | None = None,
    frame_label: str = "the DataFrame",
) -> Table:
    """Read a table, skipping blank rows, rows above the header and repetitions of the header.

    Args:
        source: a file path, a DataFrame, a dict of columns, a list of dicts or a list of names.
        options: the sheet, encoding and decimal mark.
        known_column: a column name that identifies the header row.
        frame_label: the name of a DataFrame in messages.

    Raises:
        ValueError: if the source is malformed, has no data, or has no unambiguous header.
    """
    options, directory = options or FileOptions(), Path()
    if isinstance(source, str | os.PathLike):
        label, directory = str(source), Path(source).parent
        grid = read_file(Path(source), options.sheet, options.encoding)
    else:
        data = source if isinstance(source, pd.DataFrame | Mapping) else list(source)
        if not isinstance(data, list) or (data and isinstance(data[0], Mapping)):
            label, grid = frame_label, read_frame(pd.DataFrame(data))
        elif any(map(pd.api.types.is_list_like, data)):
            raise ValueError("a list must hold names, or a dict for each row; put other rows in a DataFrame")
        else:
            label, grid = LIST_LABEL, Grid([[format_cell(name)] for name in data], ["name"])

    header, numbers = grid.header, [number for number, row in enumerate(grid.rows, 1) if any(row)]
    if header is None and numbers:
        first_rows = {number: grid.rows[number - 1] for number in numbers[:_HEADER_SEARCH_ROWS]}
        start = _find_header(label, first_rows, known_column)
        grid.notes += [f"skipped row {number}, above the header" for number in numbers[:start]]
        header = grid.rows[numbers[start] - 1]
        # Concatenated files repeat their header.
        numbers = [number for number in numbers[start + 1 :] if grid.rows[number - 1] != header or len(header) == 1]
    if not numbers or header is None:
        raise ValueError(f"{label} has no rows of data")

    table = Table(label, directory, {}, numbers, grid.notes, grid.delimiter, options.decimal)
    columns = zip_longest(header, *(grid.rows[number - 1] for number in numbers), fillvalue="")
    for position, (name, *cells) in ((position, cells) for position, cells in enumerate(columns, 1) if any(cells)):
        if not name and table.columns:  # pandas and R leave only the first column unnamed, for their index
            number, cell = next(compress(zip(numbers, cells, strict=True), cells))
            advice = "add one, or quote the cell that contains the delimiter"
            raise ValueError(f"{label}, row {number}, column {position}: {format_value(cell)} has no header; {advice}")
        if table.find_column(name) is not None:
            raise ValueError(f"{label}: two columns are named {name!r}; rename one")
        table.columns[name] = cells
    return table


def _find_header(label: str, rows: dict[int, list[str]], known_column: str | None) -> int:
    """Return the index in `rows` of the first row with a cell in every column that most rows fill."""
    numbers, cells = list(rows), list(rows.values())
    filled = [{position for position, cell in enumerate(row) if cell} for row in cells]
    if all(len(positions) == 1 for positions in filled):
        return _find_list_header(label, numbers, list(map("".join, cells)), known_column)
    counts = Counter(position for positions in filled for position in positions)
    required = set(sorted(position for position, count in counts.items() if 2 * count > len(rows))[1:])
    candidates = [index for index, row in enumerate(cells) if required <= filled[index] and row[0][:2] != "# "]
    start = next((index for index in candidates if required or len(filled[index]) > 1), 0)
    # A title may contain the delimiter, so a row of known column names after a blank row takes precedence.
    for index in (start, *(index for index in candidates[1:2] if numbers[index] > numbers[index - 1] + 1)):
        if any(get_name_priority(cell) is not None or _is_known(cell, known_column) for cell in cells[index]):
            return index

    columns = [(name, below) for name, *below in zip_longest(*cells[start:], fillvalue="") if name]
    numeric = [name for name, below in columns if is_numeric_column(below)]
    data_cells = [
        name
        for name, below in columns
        if (name in numeric and parse_cell(name).values) or (not numeric and name in below)
    ]
    follows_text = start > 0 and numbers[start - 1] == numbers[start] - 1 and not cells[start - 1][0].startswith("#")
    advice = "add a header row that names every column, with 'name' over the names"
    if data_cells:
        raise ValueError(f"{label}, row {numbers[start]}: {format_value(data_cells[0])} looks like data; {advice}")
    if follows_text and not (numeric or any(map(is_list_header, cells[start]))):
        raise ValueError(f"{label}: the header could be row {numbers[start - 1]} or row {numbers[start]}; {advice}")
    return start


def _is_known(cell: str, known_column: str | None) -> bool:
    return known_column is not None and normalize_name(cell) == normalize_name(known_column)


def _find_list_header(label: str, numbers: list[int], cells: list[str], known_column: str | None) -> int:
    """Return the header's index in a one-column table, where only its text differs from a title or an item."""
    indices = range(min(len(cells), 5))
    starts = [i for i in indices if i == 0 or numbers[i] > numbers[i - 1] + 1 or cells[i - 1].startswith("#")]
    candidates = [index for name in (known_column, "name") for index in indices if _is_known(cells[index], name)]
    candidates += [index for index in starts if is_list_header(cells[index])]
    singular, file_stem = (normalize_name(text).removesuffix("s") for text in (cells[0], Path(label).stem))
    is_only_lowercase = cells[0].islower() and not any(map(str.islower, cells[1:]))
    if candidates or is_list_header(singular) or singular == file_stem or is_only_lowercase:
        return candidates[0] if candidates else 0
    advice = "add the header 'name', pass --name, or save the list as .txt with no header"
    raise ValueError(f"{label}, row {numbers[0]}: {format_value(cells[0])} could be a header or an item; {advice}")
