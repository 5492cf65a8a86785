"""What a program can see of genbound, as JSON. Run as a script, it prints the installed version's.

tests/fixtures/release-1.json is that output at commit a1a1c31.
"""

import contextlib
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import pandas as pd
import typer
from support import blobs, line, table

import genbound
from genbound.cli.app import app

_QUICK = {"jobs": 1, "progress": False}
_SMALL = {"supersamples": 2, "splits": 4, **_QUICK}


def _parameters(function):
    return {
        name: [p.kind.name, "required" if p.default is p.empty else _default(p.default)]
        for name, p in inspect.signature(function).parameters.items()
    }


def _default(value):
    return value.__name__ if isinstance(value, type) else repr(value)


def python_surface():
    found = {}
    for home, names in (
        (genbound, genbound.__all__),
        (genbound.bounds, genbound.bounds.__all__),
        (genbound.learners, ("Learner", "Model", "TorchLearner", "SGLD")),
    ):
        for name in names:
            value, path = getattr(home, name), f"{home.__name__}.{name}"
            built_by_users = name in ("TorchLearner", "SGLD")
            found[path] = _parameters(value) if inspect.isfunction(value) or built_by_users else {}
            for member in dir(value) if inspect.isclass(value) and name != "SGLD" else ():
                if not member.startswith("_") and not hasattr(ValueError, member):
                    part = getattr(value, member)
                    found[f"{path}.{member}"] = _parameters(part) if callable(part) else {}
    return found


def command_surface():
    def described(parameter, command):
        usage = (parameter.get_help_record(typer.Context(command)) or [""])[0]
        return {
            "required": parameter.required,
            "takes_value": not getattr(parameter, "is_flag", False),
            "choices": re.findall(r"\w+(?=\|)|(?<=\|)\w+", usage),
        }

    return {
        name: {
            p.opts[0] if p.opts[0].startswith("-") else f"argument {place}": described(p, command)
            for place, p in enumerate(command.params)
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def _run(learner, X, y, **options):
    run = genbound.measure(learner, X, y, out="run", **_SMALL | options)
    return {
        "identity": run._folder.manifest.identity,
        "figures": run.summary().to_dict(),
        "columns": list(pd.read_csv("run/rows.csv")),
        "row_sums": run.summary().rows.select_dtypes(["number", "bool"]).sum().to_dict(),
    }


def _certificate(model, X, y, **options):
    made = genbound.certify(model, X, y, out="made", **_QUICK | options)
    identity = json.loads(Path("made/certificate.json").read_text())["identity"]
    return {"identity": identity, "figures": made.to_dict()}


def _commands(*lines):
    """The last one's JSON, and the folders that were named by default."""
    table().to_csv("table.csv", index=False)
    for words in lines:
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
            app([*words.split(), "--json"])
    return {
        "figures": json.loads(printed.getvalue()),
        "folders": sorted(path.name for path in Path("genbound-runs").glob("*")),
    }


def _towns(rows):
    return table(rows).assign(town=["Oslo", "Lima", "Pune", "Oslo"] * (rows // 4))


def _pictures():
    X, y = blobs(40, 28 * 28, shift=0.5)
    return (128 + 30 * X).clip(0, 255).astype("uint8").reshape(-1, 28, 28), y


_MEASURE = "measure table.csv --target label --splits 4 --supersamples 2 --jobs 1"
WORK = {
    "forest": lambda: _run("forest", _towns(80), "label", supersamples=1),
    "flips": lambda: _run("knn", *blobs(), flips=2, keep_scores=True, vc_dimension=40),
    "regression": lambda: _run("linear", *line(), groups=[row // 3 for row in range(120)]),
    "exact": lambda: _run("knn", *line(), n=4, exact=True, splits=None, supersamples=1),
    "drawn": lambda: _run("linear", *blobs(), draw_labels=True, coins="independent", seed=3),
    "stacked": lambda: _run("tabular-net", _towns(80), "label", epochs=3, checkpoints=[1]),
    "lenet": lambda: _run("lenet", *_pictures(), epochs=1, supersamples=1, splits=2),
    "paired": lambda: _certificate("tabular-net", _towns(400), "label", epochs=4, checkpoints=[2]),
    "self": lambda: _certificate("tabular-net", *line(300), method="self", epochs=2),
    "published": lambda: _certificate(
        "tabular-net", *blobs(200), method="published", epochs=2, sigma=0.05
    ),
    "measure command": lambda: _commands(f"{_MEASURE} --learner knn --fixed-seed --ignore a"),
    "sweep command": lambda: _commands(f"{_MEASURE} --learner knn --n 10,20 --keep-scores"),
    "report command": lambda: _commands(
        f"{_MEASURE} --learner knn --out a", f"{_MEASURE} --learner linear --out b", "report a b"
    ),
    "export command": lambda: _commands("export table.csv --target label --splits 2 --out plan"),
    "certify command": lambda: _commands(
        "certify table.csv --target label --model tabular-net --epochs 1 --jobs 1"
    ),
    "reproduce command": lambda: _commands("reproduce"),
}

if __name__ == "__main__":
    work = {}
    for name, do in WORK.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            work[name] = do()
    print(json.dumps({"python": python_surface(), "commands": command_surface(), "work": work}))
