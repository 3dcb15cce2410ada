"""Printing for people. Users' text is never read as markup or as terminal commands."""

import json
import re

from rich import box
from rich.console import Console
from rich.table import Table

SECONDS_BETWEEN_LINES = 30  # of progress, in a log

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def say(message: str) -> None:
    """Tell of progress, on standard error."""
    err.print(printable(message))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(first: str, *others: str, wrap: bool = False) -> Table:
    """A table with names on the left, and figures in the other columns."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    result.add_column(first, no_wrap=not wrap, overflow="fold")
    for header in others:
        result.add_column(header, justify="right", no_wrap=wrap)
    return result


def print_texts(texts: dict[str, str]) -> None:
    """Labelled passages, one under the other."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in texts.items():
        grid.add_row(label, printable(text))
    out.print(grid, soft_wrap=False)


def shorten(text: str, characters: int = 400) -> str:
    return text if len(text) <= characters else f"{text[: characters // 2]} [...] {text[-characters // 2 :]}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
