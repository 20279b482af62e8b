import random

import pytest

from exploregym.preferences.ui.code_spans import split_code_spans


@pytest.mark.parametrize(
    ("text", "expected_code"),
    [
        ("Try:\n```sh\nls -la\n\npwd\n```\nDone.", ["```sh\nls -la\n\npwd\n```\n"]),
        ("Cut off:\n```\nls", ["```\nls"]),
        ("Use `sorted` or `min`.", ["`sorted`", "`min`"]),
        ("def f(x):\n    y = x\n\n    return y\nThat is all.", ["def f(x):\n    y = x\n\n    return y\n"]),
        ("int main() {\r\n\treturn 0;\r\n}", ["int main() {\r\n\treturn 0;\r\n}"]),
        ("SELECT a, b\nFROM t\nWHERE a > 1", ["SELECT a, b\nFROM t\nWHERE a > 1"]),
        ('{"a": [1, 2]}', ['{"a": [1, 2]}']),
        ("استخدم print(x[0]); للطباعة.", ["print(x[0]);"]),
        ("اكتب i++.", ["i++"]),
        ("השתמש git push --force כאן", ["git push --force"]),
        ("لغات (مثل Python) سهلة", []),
        ("First boil the water;\nthen add the pasta (about 200 g).\n  Serve hot.", []),
        ("Answer the question: {question}", []),
        ("For example:\n- one\n- two", []),
    ],
)
def test_code_is_detected(text, expected_code):
    assert [span.text for span in split_code_spans(text) if span.kind != "prose"] == expected_code


def test_spans_concatenate_to_the_text():
    generator = random.Random(0)
    tokens = ["```", "`", "\n", "\r\n", "  ", " ", "x = 1", "f(x);", "{", "}", "مرحبا", "word", ".", "\x0c"]
    for _ in range(500):
        text = "".join(generator.choices(tokens, k=generator.randrange(20)))
        assert "".join(span.text for span in split_code_spans(text)) == text
