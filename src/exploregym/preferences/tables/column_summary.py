"""A summary of how each column was read, for the user to verify."""

from collections.abc import Sequence

import pandas as pd

from exploregym.preferences.tables.features import encode_categories, parse_labels
from exploregym.preferences.tables.items import ColumnSchema, Item
from exploregym.preferences.tables.number_parsing import is_missing

_DISPLAY_ONLY = "shown, not used as a feature"


def describe_columns(items: Sequence[Item], schema: ColumnSchema, text_model: str) -> pd.DataFrame:
    """Return a row of `column`, `kind` and `detail` for the name column and for each column in `schema.kinds`."""
    rows = [(schema.name, "name", f"{len(items)} items")]
    rows += [(column, kind, _describe_column(items, column, kind, text_model)) for column, kind in schema.kinds.items()]
    return pd.DataFrame(rows, columns=["column", "kind", "detail"])


def _describe_column(items: Sequence[Item], column: str, kind: str, text_model: str) -> str:
    cells = [item.cells[column] for item in items if column in item.cells]
    if kind == "number":
        values = [item.numbers[column] for item in items if column in item.numbers]
        detail, present_count = f"from {min(values):g} to {max(values):g}" if values else "no values", len(values)
    elif kind == "category":
        level_count = len(set().union(*parse_labels(items, column)))
        detail, present_count = f"{level_count} {'value' if level_count == 1 else 'values'}", len(cells)
        if not encode_categories(items, column).size:
            detail += f", which do not group the items; {_DISPLAY_ONLY}" if level_count > 1 else f"; {_DISPLAY_ONLY}"
    elif kind == "text":
        detail, present_count = f"embedded with {text_model}", len(cells)
    elif kind == "ignore":
        return "neither shown nor used"
    else:
        detail, present_count = _DISPLAY_ONLY, sum(not is_missing(cell) for cell in cells)
    return detail + (f"; {len(items) - present_count} missing" if present_count < len(items) else "")
