"""A certificate's report."""

from collections.abc import Iterator

from genbound.analysis.guarantee import confidence, rounded_up
from genbound.certificates.methods.method import Method
from genbound.certificates.records import Certification, LedgerLine, OneModel, Posterior
from genbound.certificates.spec import Manifest
from genbound.report import blocks as b
from genbound.report.reproduction import Name, call, loss_options, made_by
from genbound.report.text import RISK, assumptions, bound, cell, guarantee_mark, number

_EACH_ALONE = "Each statement has its own δ. To quote the least of several, divide δ among them."
_CLASSES = 20
_K = (
    "K is the Kullback–Leibler divergence of the posterior, a Gaussian around the trained "
    "weights, from the prior."
)


def certificate_page(record: Certification, method: Method, manifest: Manifest) -> b.Page:
    """Return the report on a certificate, or on its shareable form."""
    certain, posterior = record.kind == "guarantee", record.posterior
    mark = guarantee_mark(None if record.withheld else record.risk_bound or 0, record.kind)
    answers = [b.Answer(record.kind.title(), record.statement, mark)]
    sections: list[b.Section] = []
    if posterior:
        answers += _beside(record, posterior)
        sections += _posterior(record, posterior)
    if one := record.one_model:
        answers += _losses(record, one)
        sections.append(b.Section("Each class", list(_classes(one))))
    how: list[b.Block] = [
        b.PageOnly([method.about]),
        *assumptions(record.assumptions, f"The {record.kind}"),
        b.Heading(f"How δ = {record.delta:g} is spent"),
        _ledger(record.ledger),
        b.Note("These figures were recomputed from what is stored, and agree with it."),
    ]
    return b.Page(
        kind="certificate" if certain else "estimate of a bound",
        title=f"{record.model}{f' on {record.data}' * bool(record.data)}: the {method.name} method",
        scope=record.scope,
        alerts=[],
        answers=answers,
        terms=f"{RISK} {_EACH_ALONE}",
        warnings=record.warnings,
        sections=[
            *sections,
            b.Section("Method and assumptions", how),
            b.Section("About the data", [b.Items(record.notes)] if record.notes else []),
            b.Section("To reproduce this", _reproduction(method, manifest)),
        ],
    )


def _ledger(lines: list[LedgerLine]) -> b.Table:
    cells = [(line.purpose, f"{line.delta:.3g}", f"{line.choices:.6g}") for line in lines]
    return b.Table(("spent on", "δ", "divided by"), cells)


def _beside(record: Certification, posterior: Posterior) -> Iterator[b.Answer]:
    start = f"The bound starts from a training loss of {number(record.train_loss)}."
    yield b.Answer("Training loss", start)
    plain, certified = posterior.heldout_guarantee, record.risk_bound
    sentence = f"On rows that it never saw, {plain.predictor} has a loss of {number(plain.loss)}."
    if plain.risk is not None:
        is_below = certified is not None and plain.risk < certified
        sentence += (
            f" {_sureness(plain.kind, plain.delta)} its risk is at most {bound(plain.risk)}"
            f"{', which is below the certificate' if is_below else ''}."
        )
    if posterior.advice:
        sentence += f" {posterior.advice}"
    yield b.Answer(f"Held-out {plain.kind}", sentence, guarantee_mark(plain.risk, plain.kind))


def _sureness(kind: str, delta: float) -> str:
    if kind == "estimate":
        return "As an estimate, not a guarantee,"
    return f"With probability {confidence(delta)}"


def _losses(record: Certification, one: OneModel) -> Iterator[b.Answer]:
    trained = f", and {number(record.train_loss)} in training" * bool(one.trained_on)
    yield b.Answer("Measured loss", f"It is {number(record.heldout_loss)} when held out{trained}.")
    if one.model_sha256:
        yield b.Answer("Saved model", f"Its file has the SHA-256 {one.model_sha256}.")


def _classes(one: OneModel) -> Iterator[b.Block]:
    if one.classes_statement:
        lines = [
            (cell(each.label), f"{each.n:,}", number(each.heldout_loss), bound(each.risk_bound))
            for each in one.classes
        ]
        yield one.classes_statement
        yield b.Table(("class", "held out", "loss", "risk ≤"), lines, brief_lines=_CLASSES)
        if len(lines) > _CLASSES:
            yield b.Note(f"The page and the JSON list all {len(lines):,} classes.")


def _posterior(record: Certification, posterior: Posterior) -> Iterator[b.Section]:
    if not record.withheld:
        tone: b.Tone = "guarantee" if record.kind == "guarantee" else "estimate"
        bounded = "held-out loss ≤" if record.risk_bound is None else "risk ≤"
        if record.kind == "estimate":
            bounded += " (estimate)"
        yield b.Section("What each term adds", list(_terms(posterior, bounded, tone)))
        if len(posterior.by_epoch) > 1:
            yield b.Section("Over the epochs", list(_epochs(posterior, bounded, tone)))
    draw = posterior.single_draw
    what, value = "risk", draw.risk_bound
    if value is None:
        what, value = "loss on the held-out rows", draw.heldout_loss_bound
    plain_kind = posterior.heldout_guarantee.kind
    sentence = (
        "One ordinary network, drawn from the same Gaussian, has a training loss of "
        f"{number(draw.train_loss)}. "
    ) + (
        "Its bound is withheld."
        if value is None
        else f"{_sureness(plain_kind, record.delta)} its {what} is at most {bound(value)}, "
        f"by the {draw.form} bound."
    )
    if (plain := draw.heldout_guarantee) and plain.risk is not None:
        sentence += f" The held-out rows alone put its risk at most {bound(plain.risk)}."
    spent = b.PageOnly([b.Folded("How its δ is spent", [_ledger(draw.ledger)])])
    yield b.Section("A single draw", [sentence, spent])


def _terms(posterior: Posterior, bounded: str, tone: b.Tone) -> Iterator[b.Block]:
    at = posterior.chosen
    bars = [
        b.Bar(
            step.name,
            step.value,
            f"{step.value - start:+z.4f}, to {rounded_up(step.value, 4)}",
            start=start,
        )
        for step, start in zip(at.steps, [0.0, *(step.value for step in at.steps)], strict=False)
    ]
    last = b.Bar(bounded, at.value, bound(at.value), tone)
    yield b.Bars("From the training loss to the bound", "loss", [*bars, last])
    yield b.Note(
        f"{_K} K = {at.kl:,.1f} nats, with σ = {at.sigma:.3g} and the prior's {at.prior_sigma:.3g}."
    )
    if at.slow is not None and at.fast is not None:
        yield b.Note(
            f"The slow bound is at most {bound(at.slow)} and the fast at most {bound(at.fast)}. "
            "Their training loss comes from five draws, whose sampling error is not paid for."
        )


def _epochs(posterior: Posterior, bounded: str, tone: b.Tone) -> Iterator[b.Block]:
    points = posterior.by_epoch
    curves = [
        b.Curve(bounded, [at.value for at in points], tone),
        b.Curve("training loss", [at.train_loss for at in points], "measured", dashed=True),
    ]
    yield b.Curves("The bound at each checkpoint", "epoch", [at.epoch for at in points], curves)
    yield b.Note(f"All other figures here are for epoch {posterior.chosen.epoch}.")
    lines = [
        (str(at.epoch), f"{at.sigma:.3g}", number(at.train_loss), f"{at.kl:,.1f}", bound(at.value))
        for at in points
    ]
    headings = ("epoch", "σ", "training loss", "K", bounded)
    yield b.Folded("The figures at each checkpoint", [b.Table(headings, lines)])


def _reproduction(method: Method, manifest: Manifest) -> list[b.Block]:
    identity = manifest.identity
    options = {
        "method": method.name,
        "delta": method.design.delta,
        "seed": identity.seed,
        "epochs": identity.epochs[-1] if identity.epochs else None,
        "precision": identity.model.get("precision"),
        **method.arguments(identity),
        "groups": Name("groups") if identity.data.groups else None,
        "encoder": manifest.encoder and manifest.encoder.model,
        **loss_options(identity.loss, regression=identity.classes is None),
        "pretrained_elsewhere": identity.pretrained or None,
        "independent_rows": manifest.independent_rows or None,
    }
    lines = [f"# model: {manifest.model_name}", *call("genbound.certify(model, X, y,", options)]
    return made_by(manifest.command, lines, [manifest.versions])
