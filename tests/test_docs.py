"""The manual's examples run, and their assertions hold."""

import doctest
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize("page", ["reference", "pairwise", "keops", "neighbors", "dask", "torch"])
def test_examples(page):
    if page == "torch":
        pytest.importorskip("torch")
    blocks = re.findall(r"```(python|pycon)\n(.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {}
    for kind, text in blocks:
        if kind == "python":
            exec(text, names)
        else:
            example = doctest.DocTestParser().get_doctest(text, names, page, None, 0)
            assert (
                not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, clear_globs=False).failed
            )
