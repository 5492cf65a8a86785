"""This module lays a certificate out as a page of blocks, which the terminal and HTML both show.

`certificates.records` explains the records that are shown, and their terms.
"""

from collections.abc import Iterator

from genbound.certificates.methods.method import Method
from genbound.certificates.records import Certification, EpochBound, LedgerLine, OneModel, Posterior
from genbound.certificates.spec import CertificateManifest
from genbound.display import blocks as b
from genbound.display.text import (
    RISK,
    assumptions,
    bound,
    cell,
    confidence,
    guarantee_mark,
    number,
    rounded_up,
)
from genbound.report.reproduction import Variable, format_call, loss_options, made_by

_EACH_ALONE = "Each statement has its own δ. To quote the least of several, divide δ among them."
_BRIEF_CLASSES = 20  # The terminal shows only this many classes.


def certificate_page(
    record: Certification, method: Method, manifest: CertificateManifest
) -> b.Page:
    """Return the report on a certificate.

    `record.posterior` has the figures of a network with noisy weights, and `record.one_model` those
    of the holdout method. The ledger lists how δ, the chance of failing, is divided. The mark
    beside the statement flags a bound that is withheld, vacuous or only an estimate.
    """
    mark = guarantee_mark(None if record.withheld else record.risk_bound or 0, record.kind)
    answers = [b.Answer(record.kind.title(), record.statement, mark)]
    sections: list[b.Section] = []
    if record.posterior:
        answers += _network_answers(record, record.posterior)
        sections += _bound_sections(record, record.posterior)
        sections.append(b.Section("A single draw", _single_draw(record.posterior, record.delta)))
    if record.one_model:
        answers += _holdout_answers(record, record.one_model)
        sections.append(b.Section("Each class", list(_classes(record.one_model))))
    explanation: list[b.Block] = [
        b.PageOnly([method.about]),
        *assumptions(record.assumptions, f"The {record.kind}"),
        b.Heading(f"How δ = {record.delta:g} is spent"),
        _ledger(record.ledger),
        b.Note("These figures were recomputed from what is stored, and agree with it."),
    ]
    subject = f"{record.model} on {record.data}" if record.data else record.model
    return b.Page(
        kind="certificate" if record.kind == "guarantee" else "estimate of a bound",
        title=f"{subject}: the {method.name} method",
        scope=record.scope,
        alerts=[],
        answers=answers,
        terms=f"{RISK} {_EACH_ALONE}",
        warnings=record.warnings,
        sections=[
            *sections,
            b.Section("Method and assumptions", explanation),
            b.Section("About the data", [b.Items(record.notes)] if record.notes else []),
            b.Section("To reproduce this", _reproduction(method, manifest)),
        ],
    )


def _ledger(lines: list[LedgerLine]) -> b.Table:
    """Return the table of how δ is divided."""
    cells = [(line.purpose, f"{line.delta:.3g}", f"{line.choices:.6g}") for line in lines]
    return b.Table(("spent on", "δ", "divided by"), cells)


def _sureness(kind: str, delta: float) -> str:
    """Return the words that begin a sentence about a bound of this kind."""
    if kind == "estimate":
        return "As an estimate, not a guarantee,"
    return f"With probability {confidence(delta)}"


def _holdout_answers(record: Certification, model: OneModel) -> Iterator[b.Answer]:
    """Yield the headlines that follow a holdout certificate's statement."""
    training = f", and {number(record.train_loss)} in training" if model.trained_on else ""
    yield b.Answer("Measured loss", f"It is {number(record.heldout_loss)} when held out{training}.")
    if model.model_sha256:
        yield b.Answer("Saved model", f"Its file has the SHA-256 {model.model_sha256}.")


def _classes(model: OneModel) -> Iterator[b.Block]:
    """Yield the statement and the table of the classes' bounds, if there are any."""
    if model.classes_statement:
        lines = [
            (cell(each.label), f"{each.n:,}", number(each.heldout_loss), bound(each.risk_bound))
            for each in model.classes
        ]
        yield model.classes_statement
        yield b.Table(("class", "held out", "loss", "risk ≤"), lines, brief_lines=_BRIEF_CLASSES)
        if len(lines) > _BRIEF_CLASSES:
            yield b.Note(f"The page and the JSON list all {len(lines):,} classes.")


def _network_answers(record: Certification, posterior: Posterior) -> Iterator[b.Answer]:
    """Yield the headlines that follow a PAC-Bayes certificate's statement.

    Beside its own bound, such a certificate has a second one from the held-out rows alone.
    """
    start = f"The bound starts from a training loss of {number(record.train_loss)}."
    yield b.Answer("Training loss", start)
    heldout = posterior.heldout_guarantee
    text = f"On rows that it never saw, {heldout.predictor} has a loss of {number(heldout.loss)}."
    if heldout.risk is not None:
        sureness = _sureness(heldout.kind, heldout.delta)
        text += f" {sureness} its risk is at most {bound(heldout.risk)}."
    if posterior.advice:
        text += f" {posterior.advice}"
    yield b.Answer(f"Held-out {heldout.kind}", text, guarantee_mark(heldout.risk, heldout.kind))


def _bound_sections(record: Certification, posterior: Posterior) -> Iterator[b.Section]:
    """Yield the sections that explain a PAC-Bayes bound, unless the bound is withheld."""
    if record.withheld:
        return
    tone: b.Tone = "guarantee" if record.kind == "guarantee" else "estimate"
    label = "held-out loss ≤" if record.risk_bound is None else "risk ≤"
    if record.kind == "estimate":
        label += " (estimate)"
    yield b.Section("What each term adds", list(_terms(posterior.chosen, label, tone)))
    if len(posterior.by_epoch) > 1:
        yield b.Section("Over the epochs", list(_epochs(posterior, label, tone)))


def _single_draw(posterior: Posterior, delta: float) -> list[b.Block]:
    """Return the sentences on the single draw's loss and bounds, and its ledger.

    The single draw is one network with fixed weights, sampled from the Gaussian around the trained
    ones. A method that gives no bound on its risk bounds its held-out loss instead. The ledger
    lists how δ, the chance of failing, is divided.
    """
    draw, sureness = posterior.single_draw, _sureness(posterior.heldout_guarantee.kind, delta)
    what, value = "risk", draw.risk_bound
    if value is None:
        what, value = "loss on the held-out rows", draw.heldout_loss_bound
    claim = "Its bound is withheld."
    if value is not None:
        claim = f"{sureness} its {what} is at most {bound(value)}, by the {draw.form} bound."
    text = (
        "One ordinary network, drawn from the same Gaussian, has a training loss of "
        f"{number(draw.train_loss)}. {claim}"
    )
    if draw.heldout_guarantee and draw.heldout_guarantee.risk is not None:
        text += (
            f" The held-out rows alone put its risk at most {bound(draw.heldout_guarantee.risk)}."
        )
    return [text, b.PageOnly([b.Folded("How its δ is spent", [_ledger(draw.ledger)])])]


def _terms(at: EpochBound, label: str, tone: b.Tone) -> Iterator[b.Block]:
    """Yield a chart of how each step raises the training loss to the bound, and notes on it.

    `at` has the figures of the certified epoch, and `label` and `tone` are the last bar's text and
    colour. The slow and the fast bound are the published ones, which shrink as 1/√n and 1/n.
    """
    bars, start = [], 0.0
    for step in at.steps:
        text = f"{step.value - start:+z.4f}, to {rounded_up(step.value, 4)}"
        bars.append(b.Bar(step.name, step.value, text, start=start))
        start = step.value
    bars.append(b.Bar(label, at.value, bound(at.value), tone))
    yield b.Bars("From the training loss to the bound", "loss", bars)
    yield b.Note(
        "K is the Kullback–Leibler divergence of the posterior, a Gaussian around the trained "
        f"weights, from the prior. K = {at.kl:,.1f} nats, with σ = {at.sigma:.3g} and the prior's "
        f"{at.prior_sigma:.3g}."
    )
    if at.slow is not None and at.fast is not None:
        yield b.Note(
            f"The slow bound is at most {bound(at.slow)} and the fast at most {bound(at.fast)}. "
            "Their training loss comes from five draws, and they ignore its sampling error."
        )


def _epochs(posterior: Posterior, label: str, tone: b.Tone) -> Iterator[b.Block]:
    """Yield a chart and a table of the bound at each checkpoint.

    σ is the noise on the weights, and K the divergence of the noisy weights from the prior. `label`
    and `tone` are the bound's name and colour.
    """
    points = posterior.by_epoch
    curves = [
        b.Curve(label, [at.value for at in points], tone),
        b.Curve("training loss", [at.train_loss for at in points], "measured", dashed=True),
    ]
    yield b.Curves("The bound at each checkpoint", "epoch", [at.epoch for at in points], curves)
    yield b.Note(f"All other figures here are for epoch {posterior.chosen.epoch}.")
    lines = [
        (str(at.epoch), f"{at.sigma:.3g}", number(at.train_loss), f"{at.kl:,.1f}", bound(at.value))
        for at in points
    ]
    headings = ("epoch", "σ", "training loss", "K", label)
    yield b.Folded("The figures at each checkpoint", [b.Table(headings, lines)])


def _reproduction(method: Method, manifest: CertificateManifest) -> list[b.Block]:
    """Return the command that made the certificate, or a Python call if there was no command.

    `identity` has the stored settings that define the certificate. An option that is None is left
    out of the call, and a `Variable` is a name whose value the user must supply.
    """
    identity = manifest.identity
    options = {
        "method": method.name,
        "delta": method.design.delta,
        "seed": identity.seed,
        "epochs": identity.epochs[-1] if identity.epochs else None,
        "precision": identity.model.get("precision"),
        **method.arguments(identity),
        "groups": Variable("groups") if identity.data.groups else None,
        "encoder": manifest.encoder and manifest.encoder.model,
        **loss_options(identity.loss, regression=identity.classes is None),
        "pretrained_elsewhere": identity.pretrained or None,
        "independent_rows": manifest.independent_rows or None,
    }
    call = [f"# model: {manifest.model_name}", *format_call("certify", "model, X, y", options)]
    return made_by(manifest.command, call, manifest.versions)
