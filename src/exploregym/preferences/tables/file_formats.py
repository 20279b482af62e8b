"""Readers that turn files and DataFrames into rows of text, without interpreting headers or numbers."""

import csv
import datetime
import io
import json
import numbers
import re
import unicodedata
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
lazy import openpyxl
lazy from clevercsv.detect_pattern import pattern_score
lazy from clevercsv.dialect import SimpleDialect
lazy from openpyxl.cell.read_only import ReadOnlyCell

from exploregym._utils.validation import make_name_error
from exploregym.preferences.tables.column_names import is_list_header

MAX_FILE_BYTES = 256 * 2**20
_DELIMITERS = "\t;,|"
_SAMPLE_CHARACTERS = 2**16
_XLSXWRITER_CALC_ID = 124519
_UNSUPPORTED_FORMATS = {
    "```": "the file starts with a Markdown code fence; delete the ``` lines",
    r"(?m)\s*.*\n(?=.*\|)[ |:]*---[-|: ]*$": "this is a Markdown table; delete the line of dashes, and save it as .csv",
    r'(?m)"[^"\n]*"( "[^"\n]*")+$': "the columns are delimited by spaces; save the table as CSV (write.csv in R)",
}


class TypedNumber(str):
    """A cell that its source stores as a number, so that its decimal mark is known to be a point."""


class UncomputedFormula(str):
    """The formula of a workbook cell that has no cached value."""


@dataclass
class Grid:
    """Rows of cells. `rows[i]` is row i + 1 of the source, and `header` is set if the format names the columns."""

    rows: list[list[str]]
    header: list[str] | None = None
    delimiter: str = ""
    notes: list[str] = field(default_factory=list)


def format_cell(value: object) -> str:
    """Return `value` as the text that a spreadsheet would display.

    >>> [format_cell(value) for value in (" a ", 12.0, 0.5, None, True, ["x", "y"])]
    ['a', '12', '0.5', '', 'true', 'x|y']
    """
    if isinstance(value, str):
        return _strip_cell(_normalize_text(value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, (float, int, numbers.Real)):  # The abstract class is slow to check, so it is last.
        return "" if value != value else TypedNumber(str(value).removesuffix(".0"))
    if isinstance(value, list | tuple | np.ndarray):
        return "|".join(map(format_cell, value))
    if pd.isna(value):
        return ""
    return value.isoformat(" ").removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)


def read_frame(frame: pd.DataFrame) -> Grid:
    """Return the cells of `frame`. A labelled index becomes a column, unless a column has its name."""
    if any(frame.index.names) or not pd.api.types.is_numeric_dtype(frame.index):
        frame = frame.reset_index(drop=frame.index.name in frame.columns)
    rows = [list(map(format_cell, row)) for row in frame.astype(object).to_numpy().tolist()]
    return Grid(rows, list(map(format_cell, frame.columns)))


def read_file(path: Path, sheet: str | None, encoding: str | None) -> Grid:
    """Return the cells of a file, in the format that its suffix names.

    Raises:
        ValueError: if the file is malformed, has an unknown suffix, or is larger than `MAX_FILE_BYTES`.
    """
    _check_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path, sheet)
    if suffix not in (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json"):
        raise ValueError(f"{path}: unsupported file type; save it as .csv, .tsv, .xlsx, .jsonl or .txt")
    data = path.read_bytes()
    try:
        text = _normalize_text(data.decode(encoding or json.detect_encoding(data))).replace("\r", "\n")
    except (UnicodeError, LookupError) as error:
        advice = "save it as UTF-8, or pass its encoding, such as --encoding cp1252"
        raise ValueError(f"{path} is not {encoding or 'UTF-8'} text ({error}); {advice}") from error
    for pattern, problem in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, text):
            raise ValueError(f"{path}, line 1: {problem}")
    if "json" in suffix:
        return _parse_json(path, text)
    if suffix == ".txt" and "\t" not in text:
        return Grid([[line.strip()] for line in text.split("\n")], ["name"])
    return _parse_delimited(path, text)


def _normalize_text(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\0", "").replace("\ufeff", "").replace("\N{NO-BREAK SPACE}", " ")
    return unicodedata.normalize("NFC", text)


def _strip_cell(cell: str) -> str:
    """Strip outer whitespace, except the indentation of the first of several lines."""
    return re.sub(r"\A\s*\n", "", cell.rstrip()) if "\n" in (stripped := cell.strip()) else stripped


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(f"{path} holds {byte_count >> 20} MB; the limit for a table is {MAX_FILE_BYTES >> 20} MB")


def _parse_delimited(path: Path, text: str) -> Grid:
    hint = re.match(r"(?i)sep=(.)$", text, re.MULTILINE)  # Excel's convention
    delimiter, text = (hint[1], text[hint.end() :]) if hint else (_detect_delimiter(text), text)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    # An unclosed quote merges lines into one row, so a file with multi-line cells is parsed again in strict mode.
    # No cell contains NUL, so as a delimiter it leaves each line whole.
    for strict, strip in ((False, str.strip), (True, _strip_cell)):
        lines, rows = io.StringIO(f"{text}\n\n"), list[list[str]]()
        reader = csv.reader(lines, delimiter=delimiter or "\0", skipinitialspace=True, strict=strict)
        try:
            rows.extend(list(map(strip, row)) for row in reader)
        except csv.Error as error:
            raise ValueError(f"{path}, row {len(rows) + 1}: a quoted cell is not closed correctly ({error})") from error
        if reader.line_num == len(rows):
            break
    return Grid(rows, delimiter=delimiter)


def _detect_delimiter(text: str) -> str:
    """Return the header's delimiter with the highest CleverCSV pattern score, or "" for a one-column table."""
    sample = re.sub(r'"[^"]*"?', lambda quoted: re.sub(r"\W", "", quoted[0]) or "_", text[:_SAMPLE_CHARACTERS])
    lines = re.findall(r"(?m)^.*\S.*", sample) or [""]
    # CleverCSV has no notion of a header, and alone would often select the comma of "Smith, J" or the bar of "a|b".
    frequent = {delimiter for delimiter in _DELIMITERS if 2 * sum(delimiter in line for line in lines) >= len(lines)}
    candidate_lines = re.findall(r"(?m)^(?!# ).+(?=\n.)", sample)  # neither comments nor titles above a blank line
    header = next((line for line in candidate_lines if frequent.intersection(line)), lines[0])
    candidates = set(re.findall(f"[{_DELIMITERS}](?! )", header) or re.findall(f"[{_DELIMITERS}]", header))
    delimiter, *others = sorted(candidates, key=_DELIMITERS.index) or [""]
    if others:
        body = sample[sample.find(header) :]
        delimiter = max(delimiter, *others, key=lambda each: pattern_score(body, SimpleDialect(each, "", "")))
    # The sentences under a lone header such as "prompt" have commas too, but not in every line, or before a space.
    for start, line in enumerate(lines[:3], 1):
        if is_list_header(line):
            is_title = all(delimiter in row for row in lines[start:]) and f"{delimiter} " not in header
            return delimiter if is_title else ""
    return delimiter


def _parse_json(path: Path, text: str) -> Grid:
    is_array, values = text.lstrip().startswith("["), list[object]()
    for line_index, document in enumerate([text] if is_array else text.split("\n")):
        try:
            values += json.loads(document) if is_array else [json.loads(document.strip() or "{}")]
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}, line {line_index + error.lineno}: not JSON ({error.msg})") from error
    records = [value if isinstance(value, dict) else {"name": value} for value in values]
    keys = list(dict.fromkeys(key for record in records for key in record))
    return Grid([[format_cell(record.get(key)) for key in keys] for record in records], list(map(format_cell, keys)))


def _read_workbook(path: Path, sheet: str | None) -> Grid:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml")))
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True)
        if sheet is not None and sheet not in workbook.sheetnames:
            raise make_name_error("sheet", sheet, workbook.sheetnames)
        titles = [sheet] if sheet else [each.title for each in workbook.worksheets if each.sheet_state == "visible"]
        # A sheet of notes may come first: select the first sheet with a table, or else the longest list.
        sheets = {}
        for title in titles:
            sheets[title] = _read_sheet(workbook, title)
            if sum(sum(map(bool, row)) > 1 for row in sheets[title]) > 2:
                break
        else:
            title = max(sheets, key=lambda title: sum(map(any, sheets[title])))
        rows = sheets[title]
        if any(UncomputedFormula in map(type, row) for row in rows):
            _insert_cached_values(path, title, rows)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is corrupt or is not an Excel workbook ({error})") from error
    return Grid(rows, notes=[f"read sheet {title!r} of {len(titles)}"] if len(titles) > 1 else [])


def _read_sheet(workbook: openpyxl.Workbook, title: str) -> list[list[str]]:
    workbook[title].reset_dimensions()  # Some writers declare a wrong size, at which openpyxl would stop.
    return [list(map(_format_workbook_cell, row)) for row in workbook[title].iter_rows()]


def _format_workbook_cell(cell: ReadOnlyCell) -> str:
    if cell.data_type == "f":
        return UncomputedFormula(getattr(cell.value, "text", cell.value))
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # 7 displayed as 007
    return format_cell(cell.value)


def _insert_cached_values(path: Path, title: str, rows: list[list[str]]) -> None:
    """Replace each formula in `rows` that has a cached value. openpyxl reads formulas or values, but not both."""
    workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    workbook[title].reset_dimensions()
    cached = [
        (row, index, _format_workbook_cell(cell))
        for row, cells in zip(rows, workbook[title].iter_rows(), strict=True)
        for index, cell in enumerate(cells)
        if isinstance(row[index], UncomputedFormula) and (cell.value is not None or cell.data_type == "str")
    ]
    # XlsxWriter computes nothing, and caches 0 for every formula.
    if getattr(workbook.calculation, "calcId", None) != _XLSXWRITER_CALC_ID or any(text != "0" for *_, text in cached):
        for row, index, text in cached:
            row[index] = text
