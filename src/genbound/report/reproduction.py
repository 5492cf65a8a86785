"""The command that made a run or a certificate, or else a call with the same settings."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from genbound.report.blocks import Block, Code, Note, PageOnly
from genbound.runs.folder import RunFolder
from genbound.runs.losses import Loss

_FROM_PYTHON = (
    "This was made from Python. The call is rebuilt from the stored settings: supply your own "
    "data, and whatever else it names."
)


class Name(str):
    """A variable that the reader supplies."""

    def __repr__(self) -> str:
        return str(self)


def of_runs(runs: Sequence[RunFolder], given: Mapping[str, Any]) -> list[Block]:
    """`given` are the options of the analysis that replace the stored ones."""
    commands = dict.fromkeys(filter(None, (run.manifest.command for run in runs)))
    calls = [Code(_measure(run, given)) for run in runs if not run.manifest.command]
    flags = [
        f"--{name.replace('_', '-')} {shlex.quote(str(value))}" for name, value in given.items()
    ]
    blocks: list[Block] = [Code([command]) for command in commands]
    if commands and flags:
        blocks.append(Code([" ".join(["genbound report DIR", *flags])]))
    if calls:
        blocks += [_FROM_PYTHON, *calls]
    if any(run.manifest.learner is None for run in runs):
        blocks.append("The trainings ran elsewhere, and their predictions were imported.")
    versions = _versions([each for run in runs for each in run.manifest.versions])
    return [PageOnly([*blocks, *versions])]


def made_by(command: str | None, lines: list[str], versions: list[dict[str, str]]) -> list[Block]:
    """The command if there was one, and otherwise the `lines` of a call."""
    how: list[Block] = [Code([command])] if command else [_FROM_PYTHON, Code(lines)]
    return [PageOnly([*how, *_versions(versions)])]


def _measure(run: RunFolder, given: Mapping[str, Any]) -> list[str]:
    manifest, spec = run.manifest, replace(run.spec, **given)
    options: dict[str, object] = {
        option.name: value
        for option in fields(spec)
        if (value := getattr(spec, option.name)) != option.default
    }
    options |= {"splits": None} if spec.exact else {}
    options |= _epochs([epoch for epoch in manifest.checkpoints if epoch is not None])
    options |= {"precision": (manifest.learner or {}).get("precision")}
    options |= loss_options(manifest.loss, regression=manifest.classes is None)
    options |= {"groups": Name("groups")} if manifest.data.groups else {}
    # Only a fingerprint of these is stored. The loss itself says whether it takes scores.
    options |= {name: Name(name) for name in manifest.extras if name != "loss_of_scores"}
    if manifest.learner is None:  # a plan has no analysis
        options = {name: value for name, value in options.items() if name not in given}
        return call("genbound.export_plan(X, y,", options | {"out": "plan"})
    return [
        f"# learner: {manifest.learner_name}",
        *call("genbound.measure(learner, X, y,", options),
    ]


def loss_options(loss: Loss, *, regression: bool) -> dict[str, object]:
    task = "regression" if regression else "classification"
    return {
        "task": task if loss.own else None,  # a built-in loss implies it
        "loss": Name("loss") if loss.own else loss.name,
        "loss_scale": None if loss.scale_from_data else loss.scale,
    }


def _epochs(epochs: list[int]) -> dict[str, object]:
    return {"epochs": epochs[-1], "checkpoints": epochs[:-1] or None} if epochs else {}


def call(start: str, options: Mapping[str, object]) -> list[str]:
    function, leading = start.split("(")
    lines = [f"    {leading}"]
    for word in (f"{name}={value!r}," for name, value in options.items() if value is not None):
        if len(lines[-1]) + len(word) < 88:
            lines[-1] += f" {word}"
        else:
            lines.append(f"    {word}")
    return [f"{function}(", *lines, ")"]


def _versions(sets: list[dict[str, str]]) -> list[Block]:
    listed = (", ".join(f"{name} {version}" for name, version in each.items()) for each in sets)
    return [Note(f"Made with {text}.") for text in dict.fromkeys(listed)]
