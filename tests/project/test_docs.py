"""The docs' examples run, and the reference leaves nothing out."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import genbound
from genbound.bounds.catalogue import CATALOGUE
from genbound.cli.app import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n+)?```(\w+)\n(.*?)```", re.DOTALL)
COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    found = BLOCK.findall(page.read_text())
    return [code for skipped, kind, code in found if kind == language and not skipped]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), namespace)
    assert len(namespace) > 2


def test_command_examples_parse():
    lines = [
        shlex.split(line, comments=True)
        for page in PAGES
        for code in blocks(page, "sh")
        for line in code.replace("\\\n", " ").splitlines()
        if line.startswith("genbound ")
    ]
    assert lines
    for _, name, *arguments in lines:
        COMMANDS[name].make_context(name, arguments)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_reference_names_every_flag_and_public_name():
    text = (ROOT / "docs" / "reference.md").read_text()
    flags = {flag for c in COMMANDS.values() for p in c.params for flag in p.opts if "--" in flag}
    for name in (*flags, *genbound.__all__):
        assert re.search(rf"`(genbound\.)?{name}\b", text), name


def test_the_table_of_reported_bounds_is_the_catalogue():
    text = (ROOT / "docs" / "theorists.md").read_text()
    for entry in CATALOGUE:
        assert f"`{entry.name}`" in text, entry.name


def test_every_warning_is_explained():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    names = set(re.findall(r'Caution\(\s*"(\w+)"', source))
    text = "".join(page.read_text() for page in PAGES)
    assert len(names) > 10
    assert not {name for name in names if f"`{name}`" not in text}


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, genbound; [getattr(genbound, name) for name in genbound.__all__]; "
        "print([name for name in ('torch', 'dask', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_weights_can_say_everything_while_the_predictions_do_not():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "leaky_weights.py"])
    values = {name: float(value) for name, value in map(str.split, printed.decode().splitlines())}
    assert values["gap"] <= values["fcmi"] < 0.5
    assert values["cmi"] > 1


def test_the_results_page_is_what_the_result_files_give():
    script = runpy.run_path(str(ROOT / "scripts" / "results_page.py"))
    assert script["PAGE"].read_text() == script["page"](script["outcomes"]())
