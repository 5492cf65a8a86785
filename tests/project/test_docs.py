"""The manual's examples run, its links work, and its reference leaves nothing out.

The code blocks of a page run in order, in a folder of small made-up files. A block with a title is
not run, but is saved as a file of that name. A block that follows `<!-- not run: why -->` is not
run either, but its code must still parse.
"""

import ast
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import typer
from PIL import Image
from sklearn.tree import DecisionTreeClassifier

import genbound
from genbound.api import auditing, certifying, measuring
from genbound.bounds.catalogue import CATALOGUE
from genbound.cli.app import app
from genbound.papers.experiments import EXPERIMENTS

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
# This finds every page, because `make docs` fails if mkdocs.yml leaves one out.
LISTED = re.findall(r"[\w/-]+\.md", (ROOT / "mkdocs.yml").read_text())
PAGES = [ROOT / "README.md", *(DOCS / name for name in LISTED)]
BLOCK = re.compile(
    r'(<!-- not run: [^\n]+ -->\n+)?```(\w+)(?: title="(\S+)")?\n(.*?)```', re.DOTALL
)
COMMANDS = typer.main.get_command(app).commands


def blocks(page):
    """Return (the "not run" comment, language, title, code) for each code block of a page."""
    return BLOCK.findall(page.read_text())


def commands(code):
    """Return the words of each command in a block of shell code."""
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def examples(page):
    """Return (language, title, code) for each block of a page that the tests should run."""
    if page.name == "results.md":  # the papers' experiments, which tests/papers runs
        return []
    return [rest for exempt, *rest in blocks(page) if not exempt and rest[0] in ("python", "sh")]


@pytest.fixture
def small(page, monkeypatch):
    """Make the examples cheap: give each run few trainings, and start no worker."""
    measure, certify, audit = measuring.measure, certifying.certify, auditing.audit
    # The pages that print the attack's figures need two blocks of ten splits.
    splits = 20 if page.stem in ("privacy", "compare") else 4

    def small_measure(*arguments, **options):
        plan = {"supersamples": 1, "splits": None if options.get("exact") else splits}
        return measure(*arguments, **{"jobs": 1, **plan, **options})

    monkeypatch.setattr(measuring, "measure", small_measure)
    monkeypatch.setattr(auditing, "audit", lambda *a, **k: audit(*a, **{"jobs": 1, **k}))
    monkeypatch.setattr(certifying, "certify", lambda *a, **k: certify(*a, **{"jobs": 1, **k}))


@pytest.fixture
def files(tmp_path):
    """Write the made-up tables and images that the examples name."""
    generator = np.random.default_rng(0)

    def patients(rows=120):
        marker = generator.normal(size=rows)
        ill = marker + generator.normal(size=rows) / 2 > 0
        columns = {"age": generator.integers(20, 90, rows), "marker": marker}
        columns["sex"] = generator.choice(["F", "M"], rows)
        return pd.DataFrame(columns).assign(outcome=np.where(ill, "ill", "well"))

    tables = {"patients": patients(), "new": patients(), "table": patients().drop(columns="sex")}
    tables["visits"] = patients().assign(patient=generator.integers(50, size=120))
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    train, test = patients(), patients()
    train.to_csv(tmp_path / "train.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    model = DecisionTreeClassifier().fit(train[["age", "marker"]], train["outcome"])
    skops.io.dump(model, tmp_path / "model.skops")
    for number in range(12):
        folder = tmp_path / "photos" / ("cat", "dog")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(256, size=(28, 28), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.stem)
@pytest.mark.usefixtures("small", "files")
def test_examples_run(page, cli, capfd):
    run_examples(page, cli, capfd)


def run_examples(page, cli, capfd):
    """Run a page's examples in order, and require each to succeed and to print its result."""
    assert examples(page), f"{page.name} has no example"
    namespace = {"__name__": "__main__"}
    for language, title, code in examples(page):
        if title:
            Path(title).write_text(code)
        elif language == "python":
            capfd.readouterr()
            exec(compile(code, page.name, "exec"), namespace)
            assert capfd.readouterr().out or "print(" not in code
        else:
            for program, *arguments in commands(code):
                run_command(program, arguments, cli)


def run_command(program, arguments, cli):
    """Run one shell command of an example, and require it to succeed."""
    if program == "genbound":
        assert "--cluster" not in arguments, "the tests start no scheduler"
        outcome = cli(*arguments)
        assert outcome.code == 0, outcome.err
        assert outcome.out
    elif program == "python":
        subprocess.run([sys.executable, ROOT / arguments[0], *arguments[1:]], check=True)
    else:
        # These install genbound or start the tests, so a test cannot run them.
        assert program in ("make", "pip")


def test_every_example_parses():
    found = [(language, code) for page in PAGES for _, language, _, code in blocks(page)]
    lines = [words for language, code in found if language == "sh" for words in commands(code)]
    lines = [words[1:] for words in lines if words[0] == "genbound"]
    assert lines
    for name, *arguments in lines:
        COMMANDS[name].make_context(name, arguments)
    assert all(ast.parse(code).body for language, code in found if language == "python")


def test_links_lead_somewhere():
    for page in sorted({*PAGES, *ROOT.glob("*.md")}):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"


def test_the_reference_names_every_flag_and_public_name():
    text = (DOCS / "reference.md").read_text()
    flags = {flag for c in COMMANDS.values() for p in c.params for flag in p.opts if "--" in flag}
    for name in (*flags, *genbound.__all__):
        assert re.search(rf"`(genbound\.)?{name}(?![\w-])", text), name


def test_the_python_reference_has_every_public_name():
    text = "".join(page.read_text() for page in (DOCS / "python").glob("*.md"))
    for name in genbound.__all__:
        assert f"::: genbound.{name}\n" in text, name


def test_the_manual_names_every_key_and_column():
    summary = genbound.measure("knn", "wine", supersamples=1, splits=2, jobs=1).summary()
    text = (DOCS / "reference.md").read_text()
    for key in (*summary.to_dict(), *genbound.certify("knn", "wine").to_dict()):
        assert f"`{key}`" in text, key
    text = (DOCS / "guide" / "metrics.md").read_text()
    for column in summary.rows:
        assert f"`{column}`" in text, column


def test_the_table_of_reported_bounds_is_the_catalogue():
    text = (DOCS / "theory" / "every-bound.md").read_text()
    for entry in CATALOGUE:
        assert f"`{entry.name}`" in text, entry.name


@pytest.mark.slow
def test_importing_loads_nothing_heavy():
    code = (
        "import sys, genbound; [getattr(genbound, name) for name in genbound.__all__]; "
        "print([name for name in ('torch', 'dask', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.slow
def test_the_weights_can_say_everything_while_the_predictions_do_not():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "leaky_weights.py"])
    values = {name: float(value) for name, value in map(str.split, printed.decode().splitlines())}
    assert values["gap"] <= values["fcmi"] < 0.5
    assert values["cmi"] > 1


def test_each_experiment_has_a_full_result_or_is_listed_as_not_run():
    not_run = (ROOT / "results" / "not-run.md").read_text()
    for name in EXPERIMENTS:
        assert f"`{name}`" in not_run or (ROOT / "results" / f"{name}.full.json").exists()


def test_the_results_page_is_what_the_result_files_give():
    script = runpy.run_path(str(ROOT / "scripts" / "results_page.py"))
    assert script["PAGE"].read_text() == script["page"](script["outcomes"]())
