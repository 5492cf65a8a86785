"""Write docs/results.md, and its figures, from the files in results/.

To add a result, copy the JSON file that `genbound reproduce` saves into results/, and run this.
A Markdown file of the same name is a note on it, or stands alone where there is no such result.
results/tightest/ has the output of `genbound certify --json`.
"""

import json
import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path

import msgspec

from genbound.analysis.bounds import MOSTLY_NOISE
from genbound.analysis.guarantee import rounded_up
from genbound.papers.experiments import EXPERIMENTS
from genbound.papers.outcome import LEGEND, Outcome, Point, figure_png, grid, markdown, reversals

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "results.md"
INTRODUCTION = """\
# Results

The experiments of Harutyunyan et al. (2021) and of Hellström and Durisi (2021), with the published
values beside ours. `scripts/results_page.py` writes this page from the files in `results/`.

```sh
genbound reproduce                                  # list them, with their cost
genbound reproduce mnist-4v9                        # reduced, in a few minutes
genbound reproduce mnist-4v9 --scale full --n 75    # the paper's protocol, at one n
genbound reproduce certificates --scale full --cell fcnn-mnist --splits 3
```

Every run uses seed 0. The first paper's appendix only plots its values; those here are from its
authors' repository. "Ψ bound" is `difference_psi` for the first paper, and for the second the
PAC-Bayes Ψ bound at the published δ. K is the KL divergence from the posterior to the prior.
"""
CLOSE = 0.1
AGREEMENT = f"""\
A figure is **close** if it is within {CLOSE:.0%} of the published one. Otherwise it may still lie
within a wide tolerance, which shows only that it is of the right size. For an f-CMI bound or a gap
that tolerance is 20%, or two standard errors of the difference, taking the paper's error to equal
ours. For a cell of Table 1 it is 0.04, or the paper's interval if that is wider.
"""
TRENDS = """\
Quick runs are too small to compare with published values, and can only show a trend. One that shows
none is a smoke test: it proves that the recipe runs, and no more. For the second paper, "the bound"
is the lesser of the slow and the fast one. `results/` has their figures.
"""


def outcomes() -> dict[str, Outcome]:
    found = {
        path.stem: msgspec.json.decode(path.read_bytes(), type=Outcome)
        for path in sorted((ROOT / "results").glob("*.json"))
    }
    return dict(sorted(found.items(), key=lambda item: [*EXPERIMENTS].index(item[1].experiment)))


def full_stems(name: str) -> list[str]:
    return sorted({path.stem for path in (ROOT / "results").glob(f"{name}.*full.*")})


def coverage(found: dict[str, Outcome]) -> Iterator[tuple[str, ...]]:
    for name in EXPERIMENTS:
        own = [outcome for outcome in found.values() if outcome.experiment == name]
        full = [
            (f"only {each.selection}" if each.selection else "all")
            + "".join(f"; {reduction}" for reduction in each.reduced)
            for each in own
            if each.scale == "full"
        ]
        quick = "shows a trend" if any(map(shows_a_trend, own)) else "smoke test"
        link, lacking = f"`{name}`", "**not run**"
        if full_stems(name):
            link, lacking = f"[{link}](#{name})", "**some figures only, with no result file**"
        yield link, ". ".join(full) or lacking, quick, EXPERIMENTS[name].cost


def tightest() -> Iterator[tuple[str, ...]]:
    for path in sorted((ROOT / "results" / "tightest").glob("*.json"), reverse=True):
        made = json.loads(path.read_bytes())
        assert (made["delta"], made["doubts"]) == (0.05, [])
        choices = max(line["choices"] for line in made["ledger"])
        yield (
            "`genbound certify {data} --model {model} --method {method}`".format(**made),
            f"**{rounded_up(made['risk_bound'])}**",
            made["kind"],
            f"{made['train_loss']:.4f}",
            f"{made['kl']:.0f}",
            f"{choices:.3g}",
            rounded_up(made["heldout_guarantee"]["risk"]),
        )


def note(stem: str) -> list[str]:
    return [path.read_text() for path in (ROOT / "results").glob(f"{stem}.md")]


def compared(found: dict[str, Outcome]) -> list[Outcome]:
    # No tolerance is set for the vacuous bounds of random labels.
    return [o for o in found.values() if o.scale == "full" and o.experiment != "random-labels"]


def agreement(found: dict[str, Outcome]) -> Iterator[tuple[str, ...]]:
    for outcome in compared(found):
        label = f"`{outcome.experiment}`" + "".join(f", {each}" for each in outcome.reduced)
        for point in outcome.points:
            for name, published in point.published.items():
                theirs, ours = published.mean, point.ours[name].mean
                allowed, off = tolerance(point, name), ours / theirs - 1
                wide = "**only by the wide tolerance**" * (abs(ours - theirs) <= allowed)
                verdict = "close" if abs(off) <= CLOSE else wide or "**no**"
                figures = (f"{theirs:.3f}", f"{ours:.3f}", f"{off:+z.0%}", f"{allowed:.3f}")
                yield label, f"{name}, {point.x}", *figures, verdict


def tolerance(point: Point, name: str) -> float:
    theirs = point.published[name]
    if name not in ("f-CMI bound", "gap"):
        return max(0.04, 2 * (theirs.std or 0))
    error = point.ours[name].std / math.sqrt(max(point.repeats - 1, 1))
    return max(0.2 * theirs.mean, 2 * math.sqrt(2) * error)


def shows_a_trend(outcome: Outcome) -> bool:
    shown = outcome.scale == "quick" and any(holds for *_, holds in trends_of(outcome))
    return shown and not uninformative(outcome)


def trends(found: dict[str, Outcome]) -> Iterator[tuple[str, ...]]:
    for outcome in filter(shows_a_trend, found.values()):
        for trend, values, holds in trends_of(outcome):
            shown = ", ".join(f"{value:.3f}" if value < 100 else f"{value:.0f}" for value in values)
            yield f"`{outcome.experiment}`", trend, shown, "yes" if holds else "**no**"


def trends_of(outcome: Outcome) -> Iterator[tuple[str, list[float], bool]]:
    """Each claim of the paper, our values, and whether they bear it out."""
    curves = {
        series: [least_bound(point) for point in points]
        for series, points in groupby(outcome.points, lambda point: point.series)
    }
    first, *_ = curves.values()
    match outcome.experiment:
        case "kl-by-n":
            yield "K falls with n at a target of 0.05", first, falls(first)
            strict = curves["target 0.001"]
            yield "K rises with n at a target of 0.001", strict, falls(strict[::-1])
        case "mnist-4v9-wide":
            ratios = [a / b for a, b in zip(curves["cnn-wide"], curves["cnn"], strict=True)]
            near = all(0.8 <= ratio <= 1.2 for ratio in ratios)
            yield "width barely matters: wide / narrow is within 20% of 1", ratios, near
        case "certificates-by-target":
            yield "the bound is largest at the lowest target", first, first[-1] == max(first)
        case "certificates-by-epoch":
            last = [values[-1] for values in curves.values()]
            yield "more noise gives a smaller bound at the last epoch", last, falls(last)
        case "random-labels":
            grows = falls(first[::-1]) and min(first[1:]) >= 1
            yield "the bound grows with the share of random labels, and is vacuous", first, grows
            yield "with true labels it is not vacuous", first[:1], first[0] < 1
    if outcome.axis == "n" and outcome.experiment != "kl-by-n":
        for series, values in curves.items():
            yield f"the bound falls with n ({series})", values, falls(values)


def falls(values: list[float]) -> bool:
    return len(values) > 1 and all(a > b for a, b in pairwise(values))


def uninformative(outcome: Outcome) -> bool:
    """Whether the figures are all noise floor, miss their target, or are all vacuous."""
    if mostly_floor(outcome):
        return True
    if outcome.experiment == "kl-by-n":
        return any(each["name"] == "missed_target" for each in outcome.warnings)
    vacuous = all(least_bound(point) >= 1 for point in outcome.points)
    return vacuous and outcome.experiment != "random-labels"


def mostly_floor(outcome: Outcome) -> bool:
    floors = [point.ours.get("its noise floor") for point in outcome.points]
    pairs = zip(floors, outcome.points, strict=True)
    return all(floor and floor.mean >= MOSTLY_NOISE * least_bound(point) for floor, point in pairs)


def least_bound(point: Point) -> float:
    """Of those that the papers give, or K where there is none."""
    names = [name for name in ("f-CMI bound", "slow bound", "fast bound") if name in point.ours]
    return min(point.ours[name].mean for name in names or ["K"])


def page(found: dict[str, Outcome]) -> str:
    parts = [
        INTRODUCTION,
        LEGEND + "\n",
        "## What has run\n",
        grid(("experiment", "at full scale", "quick", "in full, on two cores"), *coverage(found)),
        *note("costs"),
        "## The tightest certificates\n",
        grid(
            ("command", "risk ≤", "kind", "training loss", "K", "choices", "by held-out rows"),
            *tightest(),
        ),
        *note("tightest"),
        "## Agreement at full scale\n",
        AGREEMENT,
        grid(
            ("experiment", "figure", "published", "ours", "off by", "wide tolerance", "agrees"),
            *agreement(found),
        ),
        *(
            f"**`{outcome.experiment}`.** {sentence}\n"
            for outcome in compared(found)
            for sentence in reversals(outcome)
        ),
        "## Trends at quick scale\n",
        TRENDS,
        grid(("experiment", "the paper's trend", "ours", "shown"), *trends(found)),
    ]
    for stem, outcome in found.items():
        if outcome.scale == "quick":
            parts += [f"**`{outcome.experiment}`.** {text}" for text in note(stem)]
    for name, experiment in EXPERIMENTS.items():
        if stems := full_stems(name):
            parts += [f"## {name}\n", f"{experiment.title}: {experiment.source}.\n"]
        for stem in stems:
            if stem in found:
                parts.append(markdown(found[stem], f"images/{stem}.png"))
            parts += note(stem)
    return "\n".join(parts)


if __name__ == "__main__":
    results = outcomes()
    PAGE.write_text(page(results))
    for stem, outcome in results.items():
        if outcome.scale == "full":
            (PAGE.parent / "images" / f"{stem}.png").write_bytes(figure_png(outcome))
