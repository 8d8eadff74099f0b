"""Tables for a paper. Whatever the cells say is shown as it is, and never read as markup."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from purerl.base.files import saving

Table = Sequence[Sequence[str]]

_LATEX_WORDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
    "|": "textbar",
}


def markdown(rows: Table, caption: str) -> str:
    def text(cell: str) -> str:
        # A bracket makes a link only before another bracket, and an inner underscore is no markup.
        return re.sub(r"[\\`*<>|&$~]|(?<=\])[(\[]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell)

    lines = [f"| {' | '.join(map(text, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:], "", text(caption), ""])


def latex(rows: Table, caption: str) -> str:
    """It needs the packages booktabs and graphicx, and shrinks if it is wider than the text."""
    header, *body = ("  " + " & ".join(map(_latex_text, row)) + r" \\" for row in rows)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex_text(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"  \toprule", header, r"  \midrule", *body, r"  \bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_text(cell: str) -> str:
    def escaped(found: re.Match[str]) -> str:
        c = found[0]
        if c in _LATEX_WORDS:
            return rf"\{_LATEX_WORDS[c]}{{}}"
        return "\\" + c if c in "&%$#_{}" else "{" + c + "}"

    # A line's first bracket or star would be an option of the line before. Two dashes would join.
    text = re.sub(r"[\\~^<>|&%$#_{}`]|^[\[*]|-(?=-)", escaped, cell)
    return re.sub(r"(?<![^ \[])-(?=\d)", "$-$", text)


def written(text: str, path: Any) -> str:
    if path is not None:
        with saving(Path(path)) as file:
            file.write_text(text, encoding="utf-8")
    return text
