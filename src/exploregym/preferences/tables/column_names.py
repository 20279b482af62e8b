"""Normalisation of column names, and what a name implies about its column."""

import re
import unicodedata

ITEM_NOUNS = (
    *("prompt", "design", "restaurant", "option", "candidate", "product", "model", "variant", "choice", "idea"),
    *("film", "movie", "book", "song", "dish", "slogan", "text", "image", "picture", "photo", "file", "id"),
)
_NAME_COLUMNS = ("name", "item", "title", "label")
_IDENTIFIER = re.compile(
    r"(no|nr|num|index|idx|row|key|code|serial|unnamed 0|(row|item|product|serial|part|order) (number|num|index))"
    r"|(.* )?(id|uid|uuid|guid|sku|isbn|ean|upc|gtin|zip|(zip|post|bar|postal |zip )code|fips|phone)( 1[03]| number)?"
    r"|.* (no|nr|key)|(?!.* of ).* code|(user|item|movie|product|shop|store|place|row|customer|book)id"
)


def normalize_name(text: str) -> str:
    """Return a column name or label without case, whitespace and underscores.

    >>> normalize_name("User ID") == normalize_name("userId") == normalize_name("user_id")
    True
    """
    return "".join(unicodedata.normalize("NFKC", text).casefold().replace("_", "").split())


def split_words(column: str) -> list[str]:
    """Return the lowercase words and digit groups of a column name.

    >>> split_words("WTeamID"), split_words("player1_name")
    (['w', 'team', 'id'], ['player', '1', 'name'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", unicodedata.normalize("NFKC", column))
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def get_name_priority(column: str) -> int | None:
    """Return the priority of `column` as the column of item names: 0 is the highest, and None means no evidence."""
    key = normalize_name(column)
    if key.removesuffix("s") in _NAME_COLUMNS:
        return _NAME_COLUMNS.index(key.removesuffix("s"))
    return len(_NAME_COLUMNS) if re.fullmatch(r"\w*name", key) else None


def is_list_header(cell: str) -> bool:
    """Return whether `cell` is a usual header of a one-column table. Plurals are not, since they may be titles."""
    key = normalize_name(cell)
    return key in ITEM_NOUNS or (get_name_priority(cell) is not None and not key.endswith("s"))


def is_identifier_column(column: str) -> bool:
    """Return whether the name `column` denotes identifiers, whose magnitude has no meaning.

    >>> [is_identifier_column(column) for column in ("shopID", "ISBN13", "Item No.", "acid", "lines of code")]
    [True, True, True, False, False]
    """
    words = split_words(column)
    return bool(_IDENTIFIER.fullmatch(" ".join(words))) if words else column in ("", "#")
