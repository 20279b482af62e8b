"""Feature vectors of items."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from exploregym.preferences.tables import text_embedding
from exploregym.preferences.tables.column_names import normalize_name
from exploregym.preferences.tables.items import ColumnSchema, Item

TEXT_DIMENSIONS = 16
_MAX_CATEGORY_LEVELS = 64


def compute_embeddings(items: Sequence[Item], schema: ColumnSchema, text_model: str) -> np.ndarray:
    """Return the embeddings of the items' texts, [item, dimension], which a study stores since they are slow.

    The result has no columns if `schema` has no text column or `text_model` is TF-IDF.
    """
    if not schema.get_columns("text") or text_embedding.is_tfidf(text_model):
        return np.empty((len(items), 0), dtype=np.float32)
    return text_embedding.embed_texts(_join_texts(items, schema), text_model)


def compute_features(items: Sequence[Item], schema: ColumnSchema, embeddings: np.ndarray) -> np.ndarray:
    """Return the features, [item, feature]: numbers, categories, then texts, whatever the order of the columns.

    `embeddings` is the result of `compute_embeddings` for `items`.
    """
    blocks = [np.empty((len(items), 0))]
    blocks += [_encode_numbers(items, column) for column in _sort_columns(schema, "number")]
    blocks += [encode_categories(items, column) for column in _sort_columns(schema, "category")]
    if schema.get_columns("text"):
        vectors = embeddings if embeddings.size else text_embedding.compute_tfidf(_join_texts(items, schema))
        blocks.append(text_embedding.reduce_dimensions(vectors, TEXT_DIMENSIONS))
    return np.hstack(blocks)


def parse_labels(items: Sequence[Item], column: str) -> list[set[str]]:
    """Return each item's normalised labels in a category `column`, where `|` separates labels."""
    cells = [item.cells.get(column, "") for item in items]
    labels = {
        cell: {normalize_name(label).rstrip(".") for label in cell.split("|") if label.strip()} for cell in set(cells)
    }
    return [labels[cell] for cell in cells]


def encode_categories(items: Sequence[Item], column: str) -> np.ndarray:
    """Return indicators, [item, label], of the most frequent labels in `column` that group the items."""
    item_labels = parse_labels(items, column)
    counts = Counter(label for labels in item_labels for label in labels)
    # A label of one item, or of all items, carries no information about similarity.
    shared_labels = (label for label, count in counts.items() if 1 < count < len(items))
    levels = sorted(shared_labels, key=lambda label: (-counts[label], label))[:_MAX_CATEGORY_LEVELS]
    if len(levels) == 2 and all((levels[0] in labels) != (levels[1] in labels) for labels in item_labels):
        del levels[1]
    return np.array([[level in labels for level in levels] for labels in item_labels], dtype=float)


def _encode_numbers(items: Sequence[Item], column: str) -> np.ndarray:
    """Impute missing values with the median, and add an indicator if several are missing."""
    values = np.array([item.numbers.get(column, np.nan) for item in items])
    is_missing = np.isnan(values)
    if is_missing.all():
        return np.empty((len(items), 0))
    values[is_missing] = np.median(values[~is_missing])
    return np.column_stack([values, is_missing] if is_missing.sum() > 1 else [values])


def _sort_columns(schema: ColumnSchema, kind: str) -> list[str]:
    return sorted(schema.get_columns(kind), key=normalize_name)


def _join_texts(items: Sequence[Item], schema: ColumnSchema) -> list[str]:
    columns = _sort_columns(schema, "text")
    return ["\n".join(item.cells[column] for column in columns if column in item.cells) for item in items]
