"""Each worked example reaches what the plain agent does not."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
CLAIMS = {
    "novelty": lambda x: x["without"].mean() < 0.3 and x["with_novelty"].mean() > 0.7,
    "cost_limit": lambda x: (
        abs(x["fuel"]["limited"] / x["LIMIT"] - 1) < 0.1 and x["fuel"]["plain"] > 3 * x["LIMIT"]
    ),
    "auxiliary_head": lambda x: x["without"].mean() < 0.6 and x["with_head"].mean() > 0.8,
    "curriculum": lambda x: x["without"].max() == 0 and x["with_curriculum"].mean() > 0.7,
    "offline": lambda x: x["learned"].mean() > 4 * x["random_return"],
}


@pytest.mark.manual
@pytest.mark.parametrize("name", CLAIMS)
def test_an_example_reaches_its_result(name):
    assert CLAIMS[name](runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.mark.parametrize("name", CLAIMS)
def test_an_example_is_under_50_lines(name):
    assert len((EXAMPLES / f"{name}.py").read_text("utf-8").splitlines()) < 50
