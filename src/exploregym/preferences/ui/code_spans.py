"""Detection of source code in an item's text, so that the page can display it monospaced and left to right."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

_MAX_CODE_LINE_LENGTH = 1000  # bounds the backtracking of `_STATEMENT`
_STATEMENT = re.compile(
    r"""
    (def|class|if|elif|else|for|while|with|try|except)\b.*:       # a Python block header
    | import\ [\w.]+(\ as\ \w+)?;? | from\ [\w.]+\ import\ .+ | \#(include|define|!/).+
    | (SELECT|INSERT|UPDATE|DELETE|CREATE)\ .*(FROM|INTO|SET|TABLE|[*,]).* | (FROM|WHERE|JOIN|(GROUP|ORDER)\ BY)\ .+
    | ((const|let|var)\ )?[A-Za-z_][\w.\[\]]*\ [-+*/:]?=\ .+      # an assignment
    | [A-Za-z_][\w.]*\(.*\)                                       # a call
    | [!-~].*(\{|[)\]];|;\ ?\}) | [!-~].*=.*; | [{}\[\])]+[;,]?   # C-like syntax
    | \[?\{".* | </?[a-z].*>                                      # JSON, or markup
    """,
    re.VERBOSE | re.ASCII,
)
_BLOCK_CONTINUATION = re.compile(r"\t|  |#|//|return\b")
_BACKTICK_SPAN = re.compile(r"(`[^`\n]+`)")
# Printable ASCII and inner spaces, without the punctuation of the enclosing sentence.
_ASCII_RUN = re.compile(r"((?![.,:!?])[!-~](?:[ -~]*(?![.,:!?])[!-~])?)")
_CODE_SYNTAX = re.compile(r"\w[(\[]|[=;{}<>_\\]|\+\+|--\w|^[/$]")


class Span(NamedTuple):
    """A substring, and how to display it."""

    kind: Literal["prose", "inline_code", "code_block"]
    text: str


def split_code_spans(text: str) -> list[Span]:
    r"""Split `text` into prose and code. The spans concatenate to `text`, so a wrong guess only changes the font.

    >>> [tuple(span) for span in split_code_spans("Call `f`:\nx = f(1)")]
    [('prose', 'Call '), ('inline_code', '`f`'), ('prose', ':\n'), ('code_block', 'x = f(1)')]
    """
    spans: list[Span] = []
    for is_code, group in groupby(_classify_lines(text), key=lambda pair: pair[0]):
        block = "".join(line for _, line in group)
        spans += [Span("code_block", block)] if is_code else _split_inline_code(block)
    return [span for span in spans if span.text]


def _classify_lines(text: str) -> Iterator[tuple[bool, str]]:
    """Yield whether each line is in a code block, and the line."""
    in_fence = in_block = False
    for line in text.splitlines(keepends=True):
        content = line.strip()
        if content.startswith("```") and content.count("```") == 1:
            in_fence, in_block = not in_fence, False
            yield True, line
            continue
        if content and not in_fence:
            is_statement = len(content) <= _MAX_CODE_LINE_LENGTH and _STATEMENT.fullmatch(content)
            in_block = bool(is_statement or (in_block and _BLOCK_CONTINUATION.match(line)))
        yield in_fence or in_block, line


def _split_inline_code(prose: str) -> Iterator[Span]:
    # In right-to-left text, the browser would move the leading and trailing symbols of undelimited code.
    has_right_to_left = any(unicodedata.bidirectional(character) in ("R", "AL") for character in set(prose))
    for index, part in enumerate(_BACKTICK_SPAN.split(prose)):
        if index % 2:
            yield Span("inline_code", part)
        elif has_right_to_left:
            for is_code, runs in groupby(_ASCII_RUN.split(part), key=_is_code_fragment):
                yield Span("inline_code" if is_code else "prose", "".join(runs))
        else:
            yield Span("prose", part)


def _is_code_fragment(run: str) -> bool:
    is_balanced = all(run.count(opening) == run.count(closing) for opening, closing in ("()", "[]", "{}"))
    return run.isascii() and is_balanced and any(map(str.isalpha, run)) and bool(_CODE_SYNTAX.search(run))
