"""Interpretation of a vote table's outcome column."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from exploregym._utils.validation import make_name_error
from exploregym.preferences.tables.column_names import normalize_name, split_words
from exploregym.preferences.tables.file_formats import format_cell
from exploregym.preferences.tables.number_parsing import parse_cell
from exploregym.preferences.tables.table import Table
from exploregym.preferences.tables.vote_columns import ORDINAL_MARKERS, VoteColumns

SKIP = -1.0
"""The outcome of a row that holds no vote."""
LABEL_OUTCOMES = {"left": 1.0, "right": 0.0, "tie": 0.5, "skip": SKIP}
_LABEL_OPTION = "--vote-label LABEL=left|right|tie|skip (labels=)"
_TIE_LABELS = (
    *("tie", "tied", "tievote", "draw", "drawn", "equal", "same", "both", "neither", "nopreference", "=", "a=b"),
    *("tiebothbad", "tiebothgood", "bothbad", "bothgood", "bothbadvote", "botharebad", "equallygood", "equallybad"),
)
_NEUTRAL_LABELS = dict.fromkeys(_TIE_LABELS, 0.5) | dict.fromkeys(("skip", "skipped"), SKIP)
_WIN_LOSS_LABELS = dict.fromkeys(("w", "win", "won"), 1.0) | dict.fromkeys(("l", "loss", "lose", "lost"), 0.0)
_CHESS_LABELS = {"1-0": 1.0, "0-1": 0.0, "1/2-1/2": 0.5, "1\N{FRACTION SLASH}2-1\N{FRACTION SLASH}2": 0.5, "*": SKIP}
_TIE_INITIALS = {"d": 0.5, "t": 0.5}
_LABEL_SUFFIXES = ("", "vote", "win", "wins", "won", "better", "isbetter")
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013", "''\"\"-", "()")


def parse_outcomes(
    table: Table, columns: VoteColumns, labels: Mapping[str, str], is_used: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return each row's outcome (1 if the first side won, or `SKIP`), and a description of the interpretation.

    One interpretation must explain the whole column, since items may be named A and B, or 1 and 2.

    Args:
        table: the votes.
        columns: must have an `outcome` column, or a `winner` or `loser` column beside `left` and `right`.
        labels: a key of `LABEL_OUTCOMES` by cell value. These take precedence.
        is_used: whether each row needs an outcome.

    Raises:
        ValueError: if no interpretation explains every used row, or two do and disagree.
    """
    role = next(role for role in ("outcome", "winner", "loser") if role in columns.by_role)
    column, (first, second) = columns.by_role[role], columns.sides
    has_winner_sides = "left" not in columns.by_role
    # Under "away,home", a label such as "W" or "1-0" could be from the point of view of either side.
    has_reference_side = role == "outcome" and (
        list(table.columns).index(first) < list(table.columns).index(second)
        or columns.markers in (*ORDINAL_MARKERS, ("0", "1"), ("white", "black"))
        or "opponent" in (columns.markers or ())
    )
    codes, cells = pd.factorize(np.array(table.get_cells(column), dtype=object))
    keys = list(map(_normalize_label, cells))
    mapped = {_normalize_label(format_cell(label)): _parse_label_target(target) for label, target in labels.items()}

    def look_up(outcomes: Mapping[str, float]) -> np.ndarray:
        return np.array([outcomes.get(key, np.nan) for key in keys])[codes]

    # Each tier is tried only if no interpretation of the previous ones explains every row.
    tiers: list[dict[str, np.ndarray]] = [{}, {}, {}]
    if role != "winner":
        label_sets = _list_side_labels(columns, set(keys), has_reference_side)
        tiers[1] = {name: look_up(outcomes) for name, outcomes in label_sets.items()}
        if normalize_name(column) == "outcome" and (has_winner_sides or (columns.markers and has_reference_side)):
            tier = tiers[1] if columns.markers == ("0", "1") else tiers[0]
            tier["numbers from 0 (right won) to 1 (left won)"] = np.array(list(map(_parse_fraction, cells)))[codes]
        if columns.markers in ORDINAL_MARKERS:
            tiers[2]["sides"] = look_up(_expand_labels(["left", "a", "first"], ["right", "b", "second"], columns))
    tiers[1][f"names of {'losers' if role == 'loser' else 'winners'}"] = _match_names(
        table, columns.sides, cells, codes
    )

    overrides, neutral, best_is_unknown = look_up(mapped), look_up(_NEUTRAL_LABELS), is_used
    for tier in tiers:
        complete = {}
        for name, outcomes in tier.items():
            outcomes = np.where(np.isnan(overrides), np.where(np.isnan(outcomes), neutral, outcomes), overrides)
            is_unknown = np.isnan(outcomes) & is_used
            best_is_unknown = min(best_is_unknown, is_unknown, key=np.count_nonzero)
            if not is_unknown.any():
                complete[name] = np.where(is_used, outcomes, SKIP)
        if complete:
            (name, outcomes), *others = complete.items()
            for other_name, other in others:
                if (differs := outcomes != other).any():
                    advice = f"map the labels with {_LABEL_OPTION}"
                    advice += f", or pass --vote-column {column}=winner for names" if role == "outcome" else ""
                    problem = f"is ambiguous, since the column could hold {name} or {other_name}; {advice}"
                    raise table.make_cell_error(int(differs.argmax()), column, problem)
            if role == "loser":
                outcomes = np.where(outcomes == SKIP, SKIP, 1 - outcomes)
            return outcomes, "mapped labels" if not np.isnan(overrides[is_used]).any() else name

    row = int(best_is_unknown.argmax())
    key = keys[codes[row]]
    cause = f"is neither a side, a tie, nor the name in {first!r} or {second!r}"
    if parse_cell(key).values or key in ("true", "false", *_WIN_LOSS_LABELS, *_CHESS_LABELS):
        cause = f"could mean {first!r} or {second!r}, since logs refer to their sides in different ways"
    example = f"{key}={'left' if key else 'skip'}"
    advice = f"map each label with {_LABEL_OPTION}, such as {example}, where left is {first!r}"
    if has_winner_sides:
        advice += f", or pass --vote-column {column}=ignore"
    raise table.make_cell_error(row, column, f"{cause}; {advice}")


def _normalize_label(cell: str) -> str:
    return re.sub(r"^(\d+)\.0+$", r"\1", normalize_name(cell).translate(_PUNCTUATION).rstrip("."))


def _parse_label_target(target: str) -> float:
    if normalize_name(str(target)) not in LABEL_OUTCOMES:
        raise make_name_error("vote label target", target, LABEL_OUTCOMES)
    return LABEL_OUTCOMES[normalize_name(target)]


def _parse_fraction(cell: str) -> float:
    values, unit = parse_cell({"true": "1", "false": "0"}.get(cell.lower(), cell))
    return next((abs(value) for value in values.values() if 0 <= value <= 1 and not unit), np.nan)


def _list_side_labels(columns: VoteColumns, keys: set[str], has_reference_side: bool) -> dict[str, dict[str, float]]:
    """Return the sets of labels that the side columns' own names imply, as outcomes by label."""
    labels = dict(zip(map(_normalize_label, columns.sides), (1.0, 0.0), strict=True))
    if columns.markers is None:
        return {"sides": labels} | ({"wins and losses": _WIN_LOSS_LABELS} if "left" not in columns.by_role else {})
    first, second = columns.markers
    labels = _expand_labels([first], [second], columns) | labels | {f"{first}>{second}": 1.0, f"{second}>{first}": 0.0}
    if first.isdigit():  # Bare numbers are ambiguous, except as below.
        del labels[first], labels[second]
    else:
        labels |= _TIE_INITIALS | {first[0]: 1.0, second[0]: 0.0}
    if not has_reference_side:
        return {"sides": labels}
    label_sets = {"sides": labels | _CHESS_LABELS, "wins and losses": _WIN_LOSS_LABELS | _TIE_INITIALS}
    # A 1 means the first side among 1 and 2, but either side among 0 and 1.
    if "2" in keys and first != "0" and columns.markers[::-1] not in ORDINAL_MARKERS:
        label_sets["side numbers (1 is left, 2 is right)"] = {"1": 1.0, "2": 0.0, "x": 0.5}
    if columns.markers == ("0", "1"):
        label_sets["side numbers (0 is left, 1 is right)"] = {"0": 1.0, "1": 0.0}
    return label_sets


def _expand_labels(first: Sequence[str], second: Sequence[str], columns: VoteColumns) -> dict[str, float]:
    """Return outcomes for labels such as "a", "model_a" and "A is better", from each side's marker words."""
    prefixes = {
        "",
        "item",
        "model",
        "option",
        "response",
        *(set(split_words(columns.sides[0])) & set(split_words(columns.sides[1]))),
    }
    return {
        "".join(parts): outcome
        for markers, outcome in ((first, 1.0), (second, 0.0))
        for parts in product(prefixes, markers, _LABEL_SUFFIXES)
    }


def _match_names(table: Table, sides: tuple[str, str], cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return 1 or 0 where `cells[codes]` names exactly one side, and NaN elsewhere. Exact matches take precedence."""
    side_codes, names = pd.factorize(np.array([table.columns[side] for side in sides], dtype=object).ravel())
    outcomes = np.full(len(codes), np.nan)
    normalizers: tuple[Callable[[str], str], ...] = (_normalize_label, str)
    for normalize in normalizers:
        key_codes, _ = pd.factorize(np.array(list(map(normalize, [*names, *cells])), dtype=object))
        is_first, is_second = key_codes[side_codes].reshape(2, -1) == key_codes[len(names) + codes]
        outcomes = np.where(is_first != is_second, is_first, outcomes)
    return outcomes
