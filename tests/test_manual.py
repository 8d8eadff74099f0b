"""The manual says what the code does. `pytest -m manual` needs the extras `docs` and `recipes`."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import purerl as rl
from purerl.agents import AGENTS

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def examples_of(page):
    """A page's examples as one script, in which each line keeps its number."""
    text, script = page.read_text("utf-8"), ""
    for example in EXAMPLE.finditer(text):
        script += "\n" * (text.count("\n", 0, example.start(1)) - script.count("\n")) + example[1]
    return script


def run_python(*arguments, folder):
    subprocess.run([sys.executable, *map(os.fspath, arguments)], cwd=folder, check=True)


@pytest.mark.manual
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(notebook, tmp_path):
    import nbclient
    import nbformat

    nbclient.execute(nbformat.read(notebook, as_version=4), cwd=tmp_path, timeout=600)


@pytest.mark.manual
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda path: path.stem)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(examples_of(page), "utf-8")
    run_python(script, folder=tmp_path)


@pytest.mark.manual
def test_site_builds_with_every_link_and_public_name(tmp_path):
    run_python("-m", "mkdocs", "build", "--site-dir", tmp_path, folder=ROOT)
    reference = (tmp_path / "docs/reference/index.html").read_text("utf-8")
    names = set(rl.__all__) - set(AGENTS)
    missing = {x for x in names if callable(getattr(rl, x)) and f'"purerl.{x}"' not in reference}
    assert not missing


@pytest.mark.manual
@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_page_lists_its_metrics(name):
    env = "Pendulum-v1" if name in ("ddpg", "td3") else "CartPole-v1"
    run = jax.eval_shape(lambda key: rl.train(key, AGENTS[name](), env, 10_000), jax.random.key(0))
    page = (ROOT / f"docs/algorithms/{name}.md").read_text("utf-8")
    missing = {metric for metric in run.metrics if f"`{metric}`" not in page}
    assert missing <= {"steps", "episode_return", "episode_length"}


def test_settings_tables_are_current():
    script = "docs/tools/settings_tables.py"
    pages = runpy.run_path(str(ROOT / script))["current_pages"]()
    stale = [page.name for page, text in pages.items() if page.read_text("utf-8") != text]
    assert not stale, f"run `python {script}`"


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_saved_with_its_pictures(notebook):
    cells = [x for x in json.loads(notebook.read_bytes())["cells"] if x["cell_type"] == "code"]
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not any(x["output_type"] == "error" or x.get("name") == "stderr" for x in outputs)


def test_nothing_says_to_install_purerl_by_name():
    """It is not on PyPI, so the name could be anyone's."""
    files = [*PAGES, *NOTEBOOKS, *ROOT.glob("purerl/**/*.py"), *ROOT.glob("examples/*.py")]
    by_name = re.compile(r"pip install\W+purerl")
    assert [file.name for file in files if by_name.search(file.read_text("utf-8"))] == []
