import numpy as np
import pytest
from babel.numbers import format_decimal

from exploregym.preferences.tables.number_parsing import parse_cell
from exploregym.preferences.tables.table import read_table


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("1,234.50", {".": 1234.5}),
        ("1,234.00", {".": 1234}),
        ("1.234.567", {",": 1234567}),
        ("12,34,567", {".": 1234567}),
        ("0,125", {",": 0.125}),
        ("1234.567", {".": 1234.567}),
        ("+1,234", {".": 1234, ",": 1.234}),
        ("1 234", {".": 1234, ",": 1234}),
        (".5", {".": 0.5}),
        ("1,5E+03", {",": 1500}),
        ("\N{MINUS SIGN}2", {".": -2, ",": -2}),
        ("\uff11.\uff15", {".": 1.5}),
        *(
            (text, {})
            for text in (
                "1,23,4",
                "1.2.3",
                "04.03.2021",
                "2021-03-04",
                "1e999",
                "1.png",
                "--1",
                "+-1",
                "2019-",
                "1 2",
                "1" * 70 + " a",
            )
        ),
    ],
)
def test_values_by_decimal_mark(cell, expected):
    assert parse_cell(cell).values == expected


@pytest.mark.parametrize("locale", ["en_US", "en_IN", "de_DE", "fr_FR", "sv_SE", "pt_BR"])
def test_localised_numbers_round_trip(locale):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=200) * 10.0 ** rng.integers(-2, 10, 200)).round(3)
    table = read_table({"value": [format_decimal(value, locale=locale) for value in values]})
    assert table.parse_numbers("value").tolist() == values.tolist()
