"""Rewrites the tables of settings on the algorithms' pages, from the agents' signatures."""

import dataclasses
import inspect
import re
from pathlib import Path

from purerl.agents import AGENTS, Shared
from purerl.agents.settings import SETTINGS

DOCS = Path(__file__).parents[1]
HEADER = "| Setting | Default | Meaning |\n"


def current_pages() -> dict[Path, str]:
    """The text that each page should have."""
    shared = dataclasses.asdict(Shared())
    tables = {DOCS / "algorithms.md": shared}
    for agent, factory in AGENTS.items():
        tables[DOCS / "algorithms" / f"{agent}.md"] = {
            name: parameter.default
            for name, parameter in inspect.signature(factory).parameters.items()
            if (name, parameter.default) not in shared.items()
        }
    return {page: _with_table(page.read_text("utf-8"), x) for page, x in tables.items()}


def _with_table(text: str, defaults: dict[str, object]) -> str:
    before, after = re.split(re.escape(HEADER) + r"(?:\|.*\n)*", text)
    rows = [f"| `{name}` | `{x!r}` | {SETTINGS[name].meaning} |\n" for name, x in defaults.items()]
    return "".join([before, HEADER, "|---|---|---|\n", *rows, after])


if __name__ == "__main__":
    for page, text in current_pages().items():
        page.write_text(text, "utf-8")
