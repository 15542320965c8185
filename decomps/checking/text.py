"""Tables as plain text and as HTML. Whatever a cell holds stays text."""

import html
from collections.abc import Sequence
from typing import NamedTuple

JSON_VERSION = 1


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def printable(value: object) -> str:
    """On one line, and with no character that would control a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


class Section(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def as_text(self) -> str:
        cells = [[printable(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
        return "\n  ".join([self.title, *lines])

    def as_html(self) -> str:
        def row(tag: str, cells: Sequence[object]) -> str:
            escaped = (html.escape(str(cell)) for cell in cells)
            inner = "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in escaped)
            return f"<tr>{inner}</tr>"

        body = "\n".join([row("th", self.columns), *(row("td", cells) for cells in self.rows)])
        return f"<h3>{html.escape(self.title)}</h3>\n<table>\n{body}\n</table>"
