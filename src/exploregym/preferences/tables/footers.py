"""Detection of the totals, averages and footnotes below a table's data."""

import math
import re
from collections.abc import Callable, Container
from statistics import fmean, median

from exploregym.preferences.tables.column_names import normalize_name
from exploregym.preferences.tables.file_formats import UncomputedFormula
from exploregym.preferences.tables.number_parsing import is_missing, is_numeric_column, parse_cell
from exploregym.preferences.tables.table import LIST_LABEL, Table, format_value

_TOTAL_LABELS = ("total", "summe", "sum", "gesamt")
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    **dict.fromkeys(_TOTAL_LABELS, math.fsum),
    **dict.fromkeys(("average", "avg", "mean"), fmean),
    "median": median,
}
_SUMMARY = re.compile(rf"(?:grand|sub-?|overall)?({'|'.join(_STATISTICS)}|minimum|maximum|min|max|count|stdev|std)(.*)")
_NOTE = re.compile(r"(data )?(sources?|(foot)?notes?|n\.?b\.?|legend|total)( \d)? ?: ?\S", re.IGNORECASE)
_NOTE_MARKER = re.compile(r"(?i)[*†‡©]|# |\[\d\]|(last )?(updated|generated|exported|printed)( on| by| at|:) ")
_MIN_DATA_ROWS = 2
_SAMPLE_ROWS = 200


def drop_footers(table: Table, name_column: str, known_names: Container[str] = ()) -> list[str]:
    """Delete the summary and note rows from `table`.

    Args:
        table: modified in place.
        name_column: the column of row names. If `table` has no such column, its first column is used.
        known_names: names whose rows are always data.

    Returns:
        A note for each deleted row.

    Raises:
        ValueError: if a row could be either data or a footer.
    """
    if table.label == LIST_LABEL:
        return []
    detector = _FooterDetector(table, name_column)
    labels, end = detector.labels, len(table)
    while end > _MIN_DATA_ROWS and labels[end - 1] not in known_names and detector.is_candidate(end - 1):
        end -= 1
    # Data may have been appended below a footer, which then needs stronger evidence.
    inner_labels = {label for label in set(labels) if re.match("(?i)[a-z -]{0,8}(total|sum)", label) or ":" in label}
    for row in range(_MIN_DATA_ROWS, end):
        if labels[row] in inner_labels and labels[row] not in known_names and detector.is_inner_footer(row):
            detector.footers.append(row)
    for row in range(end, len(table)):
        if (is_footer := detector.is_trailing_footer(row)) is None:
            raise ValueError(
                f"{table.label}, row {table.row_numbers[row]}: {format_value(labels[row])} looks like a summary or a "
                "note; delete the row or, if it is data, make it the first row"
            )
        detector.footers += [row] if is_footer else []
    notes = [f"skipped row {table.row_numbers[row]}, {labels[row]!r}: a summary or a note" for row in detector.footers]
    table.drop_rows(detector.footers)
    return notes


class _FooterDetector:
    def __init__(self, table: Table, name_column: str) -> None:
        self._row_numbers, self._columns = table.row_numbers, list(table.columns.values())
        self._names = table.columns.get(name_column, self._columns[0])
        self._other_columns = [cells for cells in self._columns if cells is not self._names]
        self._summary_suffixes = {"", "s", "all", "items", *map(normalize_name, table.columns)}
        sample = range(0, len(table), 1 + len(table) // _SAMPLE_ROWS)
        self._rows_have_values = 2 * sum(map(self._has_values, sample)) >= len(sample)
        self.labels = [name or self._get_cells(row)[0] for row, name in enumerate(self._names)]
        self.footers: list[int] = []

    def is_candidate(self, row: int) -> bool:
        return bool(self._get_statistic(row)) or self._is_note(row) or self._is_single_cell(row)

    def is_inner_footer(self, row: int) -> bool:
        if self._get_statistic(row) in _TOTAL_LABELS:
            return not self._has_text(row) and self._matches_statistic(row)
        return bool(_NOTE.match(self.labels[row])) and self._is_note(row) and self._is_single_cell(row)

    def is_trailing_footer(self, row: int) -> bool | None:
        """Return whether a candidate row is a footer, or None if it is ambiguous."""
        numbers, label = self._row_numbers, self.labels[row]
        follows_blank_row = numbers[row] > numbers[row - 1] + 1 and numbers[1] == numbers[0] + 1
        is_separated = follows_blank_row or self.footers[-1:] == [row - 1]
        if statistic := self._get_statistic(row):
            if self._has_text(row):
                return None if self._matches_statistic(row) else False
            if is_separated or self._matches_statistic(row):
                return True
            return None if statistic in _STATISTICS and self._other_columns else False  # "Max" is also a name
        if self._is_note(row):
            if self._is_single_cell(row) or (is_separated and not self._has_values(row)):
                return True
            return None if is_separated or _NOTE.match(label) else False
        is_sentence = len(label.split()) > 1 + max(
            1, *(len(name.split()) for name in self._names[: min(row, _SAMPLE_ROWS)])
        )
        return is_sentence if is_sentence == is_separated else None

    def _get_cells(self, row: int) -> list[str]:
        return [cells[row] for cells in self._columns if cells[row]]

    def _has_values(self, row: int) -> bool:
        return any(cells[row] for cells in self._other_columns)

    def _is_single_cell(self, row: int) -> bool:
        return self._rows_have_values and len(self._get_cells(row)) == 1

    def _is_note(self, row: int) -> bool:
        """A prefix that the first row also has is part of the data."""
        return any(note.match(self.labels[row]) and not note.match(self.labels[0]) for note in (_NOTE, _NOTE_MARKER))

    def _get_statistic(self, row: int) -> str | None:
        """Return the statistic in a label such as "Total" or "Average price:", and None for "Total Recall"."""
        match = _SUMMARY.fullmatch(normalize_name(self.labels[row]))
        return match[1] if match and re.sub(r"\(.*\)|[:.]", "", match[2]) in self._summary_suffixes else None

    def _has_text(self, row: int) -> bool:
        """Return whether a named row has a value in a non-numeric column, which a summary would leave empty."""
        filled = (cells for cells in self._other_columns if not is_missing(cells[row]) and cells[row].lower() != "all")
        texts = (cells for cells in filled if not isinstance(cells[row], UncomputedFormula))
        return bool(self._names[row]) and not all(is_numeric_column(cells[: min(row, _SAMPLE_ROWS)]) for cells in texts)

    def _matches_statistic(self, row: int) -> bool:
        """One matching column confirms a total. An average could match by chance, so every column must."""
        if (statistic := _STATISTICS.get(self._get_statistic(row) or "")) is None:
            return False
        matches = [True for cells in self._other_columns if isinstance(cells[row], UncomputedFormula)]
        for cells in (cells for cells in self._other_columns if parse_cell(cells[row]).values):
            above = [parse_cell(cells[index]).values for index in range(row) if index not in self.footers]
            pairs = [
                (stated, statistic(values))
                for mark, stated in parse_cell(cells[row]).values.items()
                if stated and (values := [value[mark] for value in above if mark in value])
            ]
            rounded = ((stated, round(exact, digits)) for stated, exact in pairs for digits in (1, 2, 15))
            matches.append(any(math.isclose(*pair, rel_tol=1e-3) for pair in rounded))
        return any(matches) and (statistic is math.fsum or all(matches))
