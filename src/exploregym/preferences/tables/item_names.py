"""Unique item names for tables whose names repeat or are absent.

A name depends on its row's values and never on its position, so that answers stay with their item when rows are
sorted, inserted or deleted.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import groupby

from exploregym.preferences.tables.column_names import is_identifier_column, normalize_name
from exploregym.preferences.tables.table import Table

_MAX_QUALIFIER_LENGTH = 40
_MAX_GENERATED_NAME_LENGTH = 80


type Values = dict[str, str]
"""The normalised, non-missing cells of an item other than its name, by column."""


def normalize_whitespace(name: str) -> str:
    """Return `name` with single spaces. Names that differ only in whitespace identify the same item."""
    return " ".join(name.split())


def assign_names(
    table: Table,
    name_column: str,
    get_values: Callable[[int], Values],
    stored_values: Mapping[str, Values],
) -> dict[int, str]:
    """Return a unique name by row index, omitting each row that repeats an earlier one and noting it in `table.notes`.

    Args:
        table: the items.
        name_column: if `table` has no such column, names are generated from the values: "colour=red, size=2".
        get_values: returns the values of a row.
        stored_values: the values of an existing study's items, by name with single spaces. The row that agrees best
            with an item keeps its name.

    Raises:
        ValueError: if a name is empty, or several rows agree equally well with a stored item.
    """
    if name_column in table.columns:
        names = list(map(str, table.get_cells(name_column)))
    else:
        names = [_generate_name(get_values(row)) for row in range(len(table))]
    if "" in names:
        raise ValueError(f"{table.format_location(names.index(''), name_column)}: the item has no name")
    rows_by_name = defaultdict(list)
    for row, name in enumerate(names):
        rows_by_name[normalize_whitespace(name)].append(row)

    assigned, used_names, numbers = dict(enumerate(names)), set(rows_by_name), table.row_numbers
    # A name that is now unique may have been qualified when the study started.
    qualified_names = {name[: match.start()] for name in stored_values for match in re.finditer(r" \(", name)}
    for name, rows in rows_by_name.items():
        if len(rows) == 1 and name not in qualified_names:
            continue
        values: dict[int, Values] = {}
        first_rows: dict[str, int] = {}
        for row in rows:
            row_values = get_values(row)
            if (first_row := first_rows.setdefault(_join_values(row_values), row)) == row:
                values[row] = row_values
            else:
                table.notes.append(f"skipped row {numbers[row]}, a duplicate of row {numbers[first_row]}")
                del assigned[row]
        candidates = _list_candidates(names[rows[0]], values, used_names)
        matches = [
            (-len(values[row].items() & stored.items()), rank, candidate, row)
            for row in values
            for rank, candidate in candidates[row].items()
            if (stored := stored_values.get(normalize_whitespace(candidate))) is not None
        ]
        kept: dict[str, int] = {}
        for (*_, candidate), group in groupby(sorted(matches), key=lambda match: match[:3]):
            if candidate not in kept and (tied := [row for *_, row in group if row in candidates]):
                if len(tied) > 1:
                    raise ValueError(
                        f"{table.label}: the study's item {candidate!r} could be row {numbers[tied[0]]} or row "
                        f"{numbers[tied[1]]}; give the new row another name"
                    )
                kept[candidate], assigned[tied[0]] = tied[0], candidate
                del candidates[tied[0]]
        used_names.update(kept)
        if len(values) > 1:
            for row, remaining in candidates.items():
                unused = (each for each in remaining.values() if normalize_whitespace(each) not in used_names)
                assigned[row] = next(each for each in unused if normalize_whitespace(each) not in stored_values)
                used_names.add(normalize_whitespace(assigned[row]))
    return assigned


def _generate_name(values: Values) -> str:
    name = _join_values(values)
    return name if len(name) <= _MAX_GENERATED_NAME_LENGTH else f"item {_hash_values(values)}"


def _list_candidates(name: str, rows: dict[int, Values], used_names: set[str]) -> dict[int, dict[int, str]]:
    """Return the possible names of each of `rows` by rank: unused ones such as "Cafe (north)", and last `name`."""
    columns = sorted(set().union(*rows.values()), key=lambda key: (not is_identifier_column(key), normalize_name(key)))
    qualifiers = [[row.get(column, "") for row in rows.values()] for column in columns]
    qualifiers.append(list(map(_hash_values, rows.values())))
    # Columns that distinguish all the rows come first.
    qualifiers.sort(key=lambda values: not all(values) or len(set(map(normalize_name, values))) < len(rows))
    return {
        row: {
            rank: f"{name} ({value})"
            for rank, value in enumerate(values)
            if 0 < len(value) <= _MAX_QUALIFIER_LENGTH and f"{name} ({value})" not in used_names
        }
        | {len(qualifiers): name}
        for row, values in zip(rows, zip(*qualifiers, strict=True), strict=True)
    }


def _join_values(values: Values) -> str:
    return ", ".join(sorted(f"{column.lower()}={value}" for column, value in values.items()))


def _hash_values(values: Values) -> str:
    return hashlib.sha256(_join_values(values).encode(errors="replace")).hexdigest()[:12]
