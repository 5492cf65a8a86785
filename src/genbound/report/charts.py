"""A bridge, until api/summary.py calls plots.plot and the certificate's report has `terms`."""

from genbound.certificates.records import Certification
from genbound.report import certificate_phrases
from genbound.report.blocks import Bar, Bars, Tone
from genbound.report.text import bound


def terms(record: Certification) -> Bars:
    steps, total = record.chosen.steps, record.chosen.value
    starts = [0.0, *(step.value for step in steps)]
    bars = [
        Bar(step.name, step.value, f"{step.value - start:+z.3f}", start=start)
        for step, start in zip(steps, starts, strict=False)
    ]
    tone: Tone = "guarantee" if record.kind == "guarantee" else "estimate"
    last = Bar(certificate_phrases.bounded(record), total, bound(total), tone)
    return Bars("From the training loss to the bound", "loss", [*bars, last])
