"""Settings and tables as text. Names that users choose stay text wherever they are shown."""

import html
import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

from purerl.jobs.values import plain


def value_text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list):
        return "x".join(map(value_text, value)) or "()"
    if isinstance(value, dict):
        return f"{value.pop('type', '')}({', '.join(map(value_text, value.values()))})"
    return printable(str(value))


def label_text(label: Mapping[str, Any]) -> str:
    return ", ".join(f"{printable(name)}={value_text(x)}" for name, x in label.items())


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def cell(value: Any) -> Any:
    """For a CSV file: numbers in full, and no text that a spreadsheet would run as a formula."""
    if isinstance(value, int | float):
        return value
    text = value_text(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def column(swept: str, others: Container[str]) -> str:
    """The heading of a swept setting. `kl_weight`, for one, is a metric too."""
    taken = swept in others or swept in ("point", "seed", "diverged")
    return f"swept/{swept}" if taken else swept


def score_text(score: float) -> str:
    return "-" if math.isnan(score) else f"{score:,.0f}" if abs(score) >= 1e4 else f"{score:.4g}"


def text_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(x.ljust(n) for x, n in zip(row, widths, strict=True)) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def html_table(caption: str, rows: Sequence[Sequence[str]]) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(x)}</{tag}>" for x in row) + "</tr>"

    body = line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:])
    # These classes keep a notebook from reading dollar signs as maths.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p>{html.escape(caption)}</p><table>{body}</table></div>"
    )


def figure_text(text: str) -> str:
    """Text that Matplotlib will not read as a formula."""
    return printable(text).replace("$", r"\$")
