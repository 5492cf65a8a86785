"""A program that follows the manual of release 264a112 keeps working.

Each fixture is a copy of the examples on one page of that manual. If a change to genbound forces
you to edit a fixture, it will break users' programs too, so add an upgrade step to the changelog.
"""

from pathlib import Path

import pytest
from project.test_docs import files, run_examples, small  # noqa: F401 (the fixtures)

PAGES = sorted((Path(__file__).parents[1] / "fixtures" / "examples-264a112").glob("*.md"))
assert PAGES, "without the fixtures, pytest would skip the test below"


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.usefixtures("small", "files")
def test_the_examples_of_the_release_run(page, cli, capfd):
    run_examples(page, cli, capfd)
