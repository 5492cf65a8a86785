"""A program that follows the manual of release 264a112 keeps working.

Each fixture holds the examples that one page of that manual ran. Edit one only together with an
upgrade step in the changelog.
"""

from pathlib import Path

import pytest
from project.test_docs import files, run_examples, small  # noqa: F401 (the fixtures)

PAGES = sorted((Path(__file__).parents[1] / "fixtures" / "examples-264a112").glob("*.md"))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.usefixtures("small", "files")
def test_the_examples_of_the_release_run(page, cli, capfd):
    run_examples(page, cli, capfd)
