"""Write docs/results.md and its figures from the files in results/.

To add a result, copy the JSON file that `genbound reproduce` saves into results/, and run this
script. A Markdown file with the same stem is a note, which the page prints after that result. A
note may also stand alone. results/tightest/ holds the output of `genbound certify --json`.
"""

import json
import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

import msgspec

from genbound.display.text import rounded_up
from genbound.findings.bounds import MOSTLY_NOISE
from genbound.papers.experiments import EXPERIMENTS
from genbound.papers.outcome import LEGEND, Outcome, Point, figure_png, grid, markdown, reversals

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
PAGE = ROOT / "docs" / "results.md"
CLOSE = 0.1  # the largest relative difference from a published figure that counts as close
# The flags that made a certificate in results/tightest/, beside those that its JSON names.
FURTHER_FLAGS = {"fashion-mnist-self": " --epochs 80"}

Outcomes = dict[str, Outcome]  # by the stem of the result's file, such as "mnist-4v9.full"
TableRow = tuple[str, ...]

INTRODUCTION = """\
# Results

genbound can [repeat the experiments](tasks/papers.md) of the two papers that it is built on. This
page shows our figures beside the published ones, says where they disagree, and says which
experiments we have run only in part. `scripts/results_page.py` writes the page from the files in
`results/`.

To run an experiment yourself, use `genbound reproduce`. Every run in the tables below used seed 0.

```sh
genbound reproduce                                  # list the experiments, with their cost
genbound reproduce mnist-4v9                        # a reduced run, in a few minutes
genbound reproduce mnist-4v9 --scale full --n 75    # the paper's protocol, at one n
genbound reproduce certificates --scale full --cell fcnn-mnist --splits 3
```

The **full** scale follows the paper's protocol, except for the reductions that are named above each
table. The **quick** scale is much smaller, and can at best [show a trend](#trends-at-quick-scale).

## How to read the tables

The [glossary](theory/glossary.md) explains the general terms. n is the number of training rows.

**Harutyunyan et al. (2021)** bound the expected gap. Their experiments are those whose names begin
with `mnist` or `cifar10`. The paper's appendix only plots its values, so the published values here
come from its authors' repository.

- The **f-CMI bound** is the paper's bound, by the paper's own estimator. **Its noise floor** is the
  value that this estimator would give by chance.
- The **pooled estimate** is [genbound's estimate](theory/methods.md#the-pooled-estimate) of the
  same bound, without most of that noise. Only some results have it.
- The **Ψ bound** is genbound's tighter bound on the gap, `difference_psi`.
- The **gradient bound** comes from the gradients of SGLD, which is gradient descent with noise.

**Hellström and Durisi (2021)** bound the held-out loss of a network whose weights have Gaussian
noise added. All the other experiments are theirs.

- The **slow bound** and the **fast bound** are the paper's two bounds.
- The **Ψ bound** is here genbound's PAC-Bayes bound with Ψ, at the paper's δ.
- **K** is the KL divergence of the posterior from the prior. All three bounds grow with K.
- **σ** is the size of the noise. [The paper's rule](guide/certificates.md#published) takes the
  largest σ, with one significant digit, that changes the training loss by at most a **threshold**.
- A **cell** is one network on one data set, as in the paper's Table 1. `fcnn` is a fully connected
  network, and `lenet` is LeNet-5.
"""
TIGHTEST = """\
## The tightest certificates

These are the lowest limits on the risk that genbound's own
[PAC-Bayes methods](guide/certificates.md) have given on the papers' data sets. They are not
experiments of either paper.
"""
AGREEMENT = f"""\
## Agreement at full scale

We call a figure **close** if it is within {CLOSE:.0%} of the published one. A figure that is not
close may still lie within a **wide tolerance**, which shows only that it is of the right size.

- For an f-CMI bound or a gap, the wide tolerance is 20% of the published figure, or two standard
  errors of the difference if that is more. We assume that the paper's standard error equals ours.
- For a cell of Table 1, the wide tolerance is 0.04, or the paper's interval if that is wider.
"""
TRENDS = """\
## Trends at quick scale

A quick run is too small to be compared with published values, so it can only show whether a trend
of the paper appears. The table leaves out the quick runs that show no trend, which prove only that
the experiment's code runs.

Our values are listed in the order in which the experiment varies its setting, such as by rising n.
For Hellström and Durisi, "the bound" is the lesser of the slow and the fast bound. The files in
`results/` have all the figures of the quick runs.
"""


def outcomes() -> Outcomes:
    """Read every stored result, in the order in which genbound lists the experiments."""
    stored = {
        path.stem: msgspec.json.decode(path.read_bytes(), type=Outcome)
        for path in sorted(RESULTS.glob("*.json"))
    }
    order = list(EXPERIMENTS)
    return dict(sorted(stored.items(), key=lambda item: order.index(item[1].experiment)))


def full_scale_stems(experiment: str) -> list[str]:
    """Return the stems of an experiment's results and notes at full scale."""
    return sorted({path.stem for path in RESULTS.glob(f"{experiment}.*full.*")})


def note(stem: str) -> list[str]:
    """Return a list with the text of the note that has this stem, or an empty list."""
    return [path.read_text() for path in RESULTS.glob(f"{stem}.md")]


def tightest() -> Iterator[TableRow]:
    """Yield a row for each certificate in results/tightest/."""
    for path in sorted((RESULTS / "tightest").glob("*.json"), reverse=True):
        certificate = json.loads(path.read_bytes())
        assert (certificate["delta"], certificate["doubts"]) == (0.05, [])
        command = "genbound certify {data} --model {model} --method {method}".format(**certificate)
        choices = max(line["choices"] for line in certificate["ledger"])
        yield (
            f"`{command}{FURTHER_FLAGS.get(path.stem, '')}`",
            f"**{rounded_up(certificate['risk_bound'])}**",
            certificate["kind"],
            f"{certificate['train_loss']:.4f}",
            f"{certificate['kl']:.0f}",
            f"{choices:.3g}",
            rounded_up(certificate["heldout_guarantee"]["risk"]),
        )


def comparable(results: Outcomes) -> list[Outcome]:
    """Return the results that can be compared with the published figures."""
    # No tolerance is set for the vacuous bounds of random labels.
    return [
        outcome
        for outcome in results.values()
        if outcome.scale == "full" and outcome.experiment != "random-labels"
    ]


def agreement(results: Outcomes) -> Iterator[TableRow]:
    """Yield a row for each published figure, with our value and a verdict on the agreement."""
    for outcome in comparable(results):
        label = ", ".join([f"`{outcome.experiment}`", *outcome.reduced])
        for point in outcome.points:
            setting = f"n = {point.x}" if outcome.axis == "n" else point.x
            for name, published in point.published.items():
                theirs, ours = published.mean, point.ours[name].mean
                tolerance, relative = wide_tolerance(point, name), ours / theirs - 1
                if abs(relative) <= CLOSE:
                    verdict = "close"
                elif abs(ours - theirs) <= tolerance:
                    verdict = "**only by the wide tolerance**"
                else:
                    verdict = "**no**"
                figures = (f"{theirs:.3f}", f"{ours:.3f}", f"{relative:+z.0%}", f"{tolerance:.3f}")
                yield label, f"{name}, {setting}", *figures, verdict


def wide_tolerance(point: Point, name: str) -> float:
    """Return how far our figure may be from the published one, and still be of the right size."""
    theirs = point.published[name]
    if name not in ("f-CMI bound", "gap"):
        return max(0.04, 2 * (theirs.std or 0))
    error = point.ours[name].std / math.sqrt(max(point.repeats - 1, 1))
    return max(0.2 * theirs.mean, 2 * math.sqrt(2) * error)


def shows_a_trend(outcome: Outcome) -> bool:
    """Return whether a result is a quick run whose figures bear out some claim of its paper."""
    if outcome.scale != "quick":
        return False
    return any(holds for *_, holds in claims(outcome)) and not is_uninformative(outcome)


def trends(results: Outcomes) -> Iterator[TableRow]:
    """Yield a row for each claim that was checked on a quick run that shows a trend."""
    for outcome in filter(shows_a_trend, results.values()):
        for claim, values, holds in claims(outcome):
            shown = ", ".join(f"{value:.3f}" if value < 100 else f"{value:.0f}" for value in values)
            yield f"`{outcome.experiment}`", claim, shown, "yes" if holds else "**no**"


def claims(outcome: Outcome) -> Iterator[tuple[str, list[float], bool]]:
    """Yield each claim of the paper on an experiment, our values, and whether they bear it out."""
    curves = {
        series: [least_bound(point) for point in points]
        for series, points in groupby(outcome.points, lambda point: point.series)
    }
    first, *_ = curves.values()
    match outcome.experiment:
        case "kl-by-n":
            yield "K falls with n at a target loss of 0.05", first, falls(first)
            strict = curves["target 0.001"]
            yield "K rises with n at a target loss of 0.001", strict, falls(strict[::-1])
        case "mnist-4v9-wide":
            ratios = [a / b for a, b in zip(curves["cnn-wide"], curves["cnn"], strict=True)]
            near = all(0.8 <= ratio <= 1.2 for ratio in ratios)
            yield "the wide network's bound over the narrow one's is within 20% of 1", ratios, near
        case "certificates-by-target":
            yield "the bound is largest at the lowest target loss", first, first[-1] == max(first)
        case "certificates-by-epoch":
            last = [values[-1] for values in curves.values()]
            yield "more noise gives a smaller bound at the last epoch", last, falls(last)
        case "random-labels":
            grows = falls(first[::-1]) and min(first[1:]) >= 1
            yield "the bound grows with the share of random labels, and is vacuous", first, grows
            yield "with true labels the bound is not vacuous", first[:1], first[0] < 1
    if outcome.axis == "n" and outcome.experiment != "kl-by-n":
        for series, values in curves.items():
            yield f"the bound falls with n ({series})", values, falls(values)


def falls(values: list[float]) -> bool:
    """Return whether there are several values, and each is below the value before it."""
    return len(values) > 1 and all(a > b for a, b in pairwise(values))


def is_uninformative(outcome: Outcome) -> bool:
    """Return whether a result's bounds are all noise or all vacuous, or it missed its target."""
    if all(map(is_mostly_noise, outcome.points)):
        return True
    if outcome.experiment == "kl-by-n":
        return any(each["name"] == "missed_target" for each in outcome.warnings)
    vacuous = all(least_bound(point) >= 1 for point in outcome.points)
    return vacuous and outcome.experiment != "random-labels"


def is_mostly_noise(point: Point) -> bool:
    """Return whether a point's bound has a noise floor that is nearly as large as the bound."""
    floor = point.ours.get("its noise floor")
    return floor is not None and floor.mean >= MOSTLY_NOISE * least_bound(point)


def least_bound(point: Point) -> float:
    """Return the least of the papers' own bounds at a point, or K if the point has no bound."""
    names = [name for name in ("f-CMI bound", "slow bound", "fast bound") if name in point.ours]
    return min(point.ours[name].mean for name in names or ["K"])


def page(results: Outcomes) -> str:
    """Return the Markdown text of the whole page."""
    parts = [
        INTRODUCTION,
        LEGEND + "\n",
        *note("not-run"),
        TIGHTEST,
        grid(
            ("command", "risk ≤", "kind", "training loss", "K", "choices", "by held-out rows"),
            *tightest(),
        ),
        *note("tightest"),
        AGREEMENT,
        grid(
            ("experiment", "figure", "published", "ours", "off by", "wide tolerance", "agrees"),
            *agreement(results),
        ),
        *(
            f"**`{outcome.experiment}`.** {sentence}\n"
            for outcome in comparable(results)
            for sentence in reversals(outcome)
        ),
        TRENDS,
        grid(("experiment", "the paper's trend", "our values", "trend appears"), *trends(results)),
    ]
    for stem, outcome in results.items():
        if outcome.scale == "quick":
            parts += [f"**`{outcome.experiment}`.** {text}" for text in note(stem)]
    for name, experiment in EXPERIMENTS.items():
        stems = full_scale_stems(name)
        if stems:
            parts += [f"## {name}\n", f"{experiment.title}: {experiment.source}.\n"]
        for stem in stems:
            if stem in results:
                parts.append(markdown(results[stem], f"images/{stem}.png"))
            parts += note(stem)
    return "\n".join(parts)


if __name__ == "__main__":
    stored = outcomes()
    PAGE.write_text(page(stored))
    for stem, outcome in stored.items():
        if outcome.scale == "full":
            (PAGE.parent / "images" / f"{stem}.png").write_bytes(figure_png(outcome))
