"""Computed sentences and tables for notebooks. Users' names stay text in both."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

from IPython.display import display


@dataclass
class Shown:
    """The same content as plain text and as HTML."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'


def marked_up(text: str) -> str:
    """Text as HTML, with anything between backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(text))


def number(value: float, digits: int = 3) -> str:
    """A value to so many digits, with 3860 and not 3.86e+03."""
    text = f"{value:.{digits}g}"
    return f"{float(text):.0f}" if "e+" in text and abs(float(text)) < 1e6 else text


def say(*sentences: str, **metadata: Any) -> None:
    """Show a paragraph."""
    text = " ".join(filter(None, sentences))
    display(Shown(text, f"<p>{marked_up(text)}</p>"), metadata=metadata)


def points(items: Iterable[str]) -> None:
    """Show a list, unless it is empty."""
    if items := [item for item in items if item]:
        html = "".join(f"<li>{marked_up(item)}</li>" for item in items)
        display(Shown("\n".join(f"- {item}" for item in items), f"<ul>{html}</ul>"))


def show(figure: Any, *caption: str) -> None:
    """Show a figure, and then what it shows. None, from a plot with too little to draw, shows nothing."""
    if figure is not None:
        display(figure)
        if any(caption):
            say(*caption, icflib_caption=True)


def warn(*sentences: str) -> None:
    """Show a paragraph that stands out, unless it is empty. The report repeats it at the very top."""
    if text := " ".join(filter(None, sentences)):
        html = f'<p style="border-left: 4px solid #D55E00; padding-left: .6em">{marked_up(text)}</p>'
        display(Shown(text, html), metadata={"icflib_warning": text})


def table(columns: Any, digits: int = 3, *, by_row: bool = False) -> None:
    """Show `{column: {row: value}}` or anything else that makes a DataFrame; `by_row` swaps the two."""
    import pandas as pd

    frame = pd.DataFrame(columns, dtype=object)
    frame = (frame.T if by_row else frame).fillna("–")
    frame = frame.map(lambda value: number(value, digits) if isinstance(value, float) else value)
    display(Shown(frame.to_string(), frame.to_html(border=0)))
