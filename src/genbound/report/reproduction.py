"""This module writes the section of a report that says how to repeat the work.

The section shows the command that made a run or a certificate. Work that was made from Python has
no command, so a call is rebuilt from its stored settings.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from genbound.display.blocks import Block, Code, Note, PageOnly
from genbound.evidence.loss import Loss
from genbound.runs.audit_folder import AuditFolder
from genbound.runs.folder import RunFolder

# Introduces a call that was rebuilt.
_FROM_PYTHON = (
    "This was made from Python. The call is rebuilt from the stored settings: supply your own "
    "data, and whatever else it names."
)
_WIDTH = 88  # the most characters in a line of a rebuilt call


class Variable(str):
    """This is the name of a variable that the reader supplies, so a call shows it unquoted."""

    def __repr__(self) -> str:
        return str(self)


def of_runs(runs: Sequence[RunFolder | AuditFolder], given: Mapping[str, Any]) -> list[Block]:
    """Return the section for one run or for several.

    A run from the command line shows its command, followed by a `genbound report` command with the
    `given` options. A run from Python shows a rebuilt call.

    Args:
        runs: the runs' folders.
        given: the options of the analysis that replaced the stored ones in this report.
    """
    commands = dict.fromkeys(run.manifest.command for run in runs)
    blocks: list[Block] = [Code([command]) for command in commands if command]
    flags = ""
    for name, value in given.items():
        if value is not False:
            flags += f" --{name.replace('_', '-')}"
        if not isinstance(value, bool):
            flags += f" {shlex.quote(str(value))}"
    if blocks and flags:
        blocks.append(Code([f"genbound report DIR{flags}"]))
    calls = [Code(_call_of_run(run, given)) for run in runs if not run.manifest.command]
    if calls:
        blocks += [_FROM_PYTHON, *calls]
    if any(run.manifest.learner is None for run in runs):
        blocks.append("The trainings ran elsewhere, and their predictions were imported.")
    notes = dict.fromkeys(_made_with(each) for run in runs for each in run.manifest.versions)
    return [PageOnly([*blocks, *map(Note, notes)])]


def made_by(command: str | None, call: list[str], versions: dict[str, str]) -> list[Block]:
    """Return the section for a certificate: its command, or else the lines of its call."""
    how: list[Block] = [Code([command])] if command else [_FROM_PYTHON, Code(call)]
    return [PageOnly([*how, Note(_made_with(versions))])]


def _call_of_run(run: RunFolder | AuditFolder, given: Mapping[str, Any]) -> list[str]:
    """Return the lines of a call of `measure`, `audit` or `export_plan` that has the settings.

    `given` has the options of the analysis that replaced the stored ones. An option that is None is
    left out of the call, and a `Variable` is a name whose value the user must supply.
    """
    manifest = run.manifest
    spec = replace(run.spec if isinstance(run, RunFolder) else manifest.spec, **given)
    changed = [each.name for each in fields(spec) if getattr(spec, each.name) != each.default]
    options = {name: getattr(spec, name) for name in changed}
    if options.get("exact"):
        options["splits"] = None
    epochs = [epoch for epoch in manifest.checkpoints if epoch is not None]
    if epochs:
        options |= {"epochs": epochs[-1], "checkpoints": epochs[:-1] or None}
    options["precision"] = (manifest.learner or {}).get("precision")
    if manifest.has_labels:
        options |= loss_options(manifest.loss, regression=manifest.classes is None)
    else:
        options["loss_scale"] = manifest.loss.scale
    options["groups"] = Variable("groups") if manifest.data.groups else None
    # Only a fingerprint of each extra is stored. The loss itself says whether it takes scores.
    options |= {name: Variable(name) for name in manifest.extras if name != "loss_of_scores"}
    if isinstance(run, AuditFolder):
        tables = "X_train, y_train" if manifest.has_labels else "X_train"
        if run.manifest.test_rows:
            tables += ", X_test, y_test" if manifest.has_labels else ", X_test=X_test"
        call = format_call("audit", f"model, {tables}", options)
        return [f"# the references' learner: {manifest.learner_name}", *call]
    if manifest.learner is None:  # An exported plan takes no option of the analysis.
        options = {name: value for name, value in options.items() if name not in given}
        return format_call("export_plan", "X, y", options | {"out": "plan"})
    call = format_call("measure", "learner, X, y" if manifest.has_labels else "learner, X", options)
    return [f"# learner: {manifest.learner_name}", *call]


def loss_options(loss: Loss, *, regression: bool) -> dict[str, object]:
    """Return the arguments of `measure` or `certify` that select this loss."""
    task = "regression" if regression else "classification"
    return {
        "task": task if loss.own else None,  # A built-in loss implies the task.
        "loss": Variable("loss") if loss.own else loss.name,
        "loss_scale": None if loss.scale_from_data else loss.scale,
    }


def format_call(function: str, arguments: str, options: Mapping[str, object]) -> list[str]:
    """Return the lines of a call of one of genbound's functions, without options that are None."""
    lines = [f"    {arguments},"]
    for option in (f"{name}={value!r}," for name, value in options.items() if value is not None):
        if len(lines[-1]) + len(option) < _WIDTH:
            lines[-1] += f" {option}"
        else:
            lines.append(f"    {option}")
    return [f"genbound.{function}(", *lines, ")"]


def _made_with(versions: dict[str, str]) -> str:
    """Return a sentence that lists the versions of the libraries."""
    return f"Made with {', '.join(f'{name} {version}' for name, version in versions.items())}."
