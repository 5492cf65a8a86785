"""Every experiment runs, on tiny data, and says that it is not the paper's."""

import json
import runpy
import struct
from pathlib import Path

import msgspec
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

from genbound.papers.experiments import EXPERIMENTS, Lab, published_values, reproduce
from genbound.papers.outcome import Outcome, _draw_panel, reversals

TINY = {"epochs": 2, "most epochs": 1, "supersamples": 1, "splits": 2, "batch size": 8}


def write_idx(path, array):
    path.write_bytes(
        struct.pack(f">i{array.ndim}i", 0x800 + array.ndim, *array.shape) + array.tobytes()
    )


@pytest.fixture(scope="module")
def tiny_sets(tmp_path_factory):
    root, generator = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name in ("mnist", "fashion-mnist"):
        (root / name).mkdir()
        images = generator.integers(256, size=(100, 28, 28), dtype=np.uint8)
        write_idx(root / name / "train-images-idx3-ubyte", images)
        labels = generator.permutation(np.arange(100, dtype=np.uint8) % 10)
        write_idx(root / name / "train-labels-idx1-ubyte", labels)
    for number in range(20):
        (folder := root / "cifar10" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(256, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return root


@pytest.fixture(autouse=True)
def offline(tiny_sets, monkeypatch):
    def stand_in(outputs, side):
        return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, outputs))

    monkeypatch.setenv("GENBOUND_DATA", str(tiny_sets))
    monkeypatch.setattr("genbound.learners.torch.resnet.pretrained", lambda: None)
    monkeypatch.setattr("genbound.learners.torch.resnet.classifier", stand_in)
    # The search for σ has its own test, and on noise it would walk through every value.
    monkeypatch.setattr(
        "genbound.certificates.methods.published.largest_tolerated", lambda *_: 0.01
    )


CELLS = {
    "certificates": "lenet-fashion-mnist",
    "certificates-by-n": "fcnn-mnist",
    "kl-by-n": "0.015",
    "certificates-by-target": "0.02",
    "certificates-by-epoch": "0.15",
    "random-labels": "50",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_runs(name, tmp_path):
    cell = [CELLS[name]] if name in CELLS else None
    overrides = TINY | ({"splits": 1} if name in CELLS else {})
    outcome, lab, stem = reproduce(
        name, scale="full", n=[6], cell=cell, overrides=overrides, out=tmp_path, jobs=1
    )
    assert outcome.points
    assert all(np.isfinite(v.mean) for point in outcome.points for v in point.ours.values())
    assert {result["n"] for result in lab.results} == {6}
    assert not any(result.get("withheld") for result in lab.results)
    assert "local images in place of the published" in outcome.scale_note
    assert "REDUCED" in stem.with_suffix(".md").read_text()
    assert Image.open(stem.with_suffix(".png")).width > 500


def test_a_curve_has_one_colour_in_every_panel():
    stored = Path(__file__).parents[2] / "results" / "mnist-4v9-sgld.full.json"
    outcome, colours = msgspec.json.decode(stored.read_bytes(), type=Outcome), set()
    for points in (outcome.points[:2], outcome.points[-2:]):
        _draw_panel(axes := Figure().subplots(), points, outcome)
        colours |= {(each.get_label(), each[0].get_color()) for each in axes.containers}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) == 7


@pytest.mark.parametrize(
    "name", ["mnist-4v9", "mnist-4v9-seeds", "cifar10-resnet50", "certificates", "random-labels"]
)
def test_the_stored_results_have_the_published_values(name):
    paths = (Path(__file__).parents[2] / "results").glob(f"{name}.*.json")
    outcomes = [msgspec.json.decode(path.read_bytes(), type=Outcome) for path in paths]
    assert outcomes
    for point in (point for outcome in outcomes for point in outcome.points):
        assert point.published == published_values(name, point.x)


@pytest.mark.slow
def test_guarantees_are_saved_with_their_delta(tmp_path):
    outcome, _, stem = reproduce(
        "certificates", scale="full", n=[6], cell=["fcnn-fashion-mnist"],
        overrides=TINY | {"splits": 1}, out=tmp_path, jobs=1,
    )  # fmt: skip
    assert msgspec.json.decode(stem.with_suffix(".json").read_bytes(), type=Outcome) == outcome
    assert list(outcome.guarantees.values()) == [0.05] * 4
    assert "slow bound" not in outcome.guarantees
    page = stem.with_suffix(".md").read_text()
    assert "| paired: risk |" in page
    assert "| slow bound |" in page
    assert "standardized pixels" in page


@pytest.mark.slow
def test_withheld_bounds_are_left_out_and_the_rest_is_saved(cli, monkeypatch):
    X = np.random.default_rng(0).integers(256, size=(6, 4, 4, 1), dtype=np.uint8)
    monkeypatch.setattr(Lab, "data", lambda *_: (np.r_[X, X], np.arange(12) % 2))
    printed = cli(
        "reproduce", "certificates", "--cell", "fcnn-fashion-mnist", "--n", 6, "--jobs", 1
    )
    assert printed.code == 3
    stem = Path("genbound-runs/certificates/quick/certificates")
    outcome = msgspec.json.decode(stem.with_suffix(".json").read_bytes(), type=Outcome)
    assert list(outcome.points[0].ours) == ["training loss", "held-out loss", "K"]
    assert outcome.guarantees == {}
    for text in (printed.out, stem.with_suffix(".md").read_text()):
        assert "withheld, and left out: see `duplicate_rows`" in " ".join(text.split())


def test_the_results_say_where_agreement_is_loose_or_an_order_is_reversed():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "results_page.py"))
    found = script["outcomes"]()
    verdicts = {line[1]: line[-1] for line in script["agreement"](found)}
    assert verdicts["slow bound, fcnn-mnist"] == "close"  # 0.214 against 0.213
    assert "wide tolerance" in verdicts["fast bound, fcnn-mnist"]  # 0.227 against 0.198
    (reversal,) = reversals(found["certificates.full"])
    assert "fcnn-mnist: our fast bound is above our slow bound" in reversal
    assert script["page"](found).count(reversal) >= 2
    assert not list(reversals(found["mnist-4v9.full"]))


def test_the_command_reports_its_reductions_and_resumes(cli):
    command = ("reproduce", "mnist-4v9-seeds", "--n", 5, "--splits", 2, "--jobs", 1)
    result = cli(*command, "--json").json
    assert "epochs 30 in place of 200" in result["reduced"]
    (run,) = result["results"]
    assert (run["coins"], run["reduced"]) == ("independent", result["reduced"])
    assert result["points"][0]["ours"]["f-CMI bound"]["mean"] == run["bounds"]["fcmi"]["gap"]
    stored = Path("genbound-runs/mnist-4v9-seeds/quick/mnist-4v9-seeds.json")
    assert "REDUCED" in cli(*command).out
    assert json.loads(stored.read_text())["core_seconds"] == result["core_seconds"]


def test_the_full_scale_is_the_papers_protocol(monkeypatch, tmp_path):
    asked = []

    def record(lab, name, learner, data, **options):
        asked.append(options)
        raise KeyboardInterrupt

    monkeypatch.setattr(Lab, "measure", record)
    with pytest.raises(KeyboardInterrupt):
        reproduce("mnist-4v9", scale="full", out=tmp_path)
    assert asked == [
        {
            "n": 75,
            "epochs": 200,
            "checkpoints": list(range(20, 201, 20)),
            "fixed_seed": True,
            "supersamples": 5,
            "splits": 30,
            "coins": "independent",
        }
    ]


def test_several_cells_fit_a_narrow_terminal_and_a_quick_run_may_pick_any(cli, monkeypatch):
    def invented(lab, name, model, data, splits, **options):
        figures = dict.fromkeys(("train_loss", "heldout_loss", "slow", "fast"), 0.25)
        return [
            figures | {"kl": 1234, "n": 6000, "ledger": [{"each": 0.01}], "withheld": False}
        ] * 2

    monkeypatch.setattr(Lab, "certify", invented)
    monkeypatch.setenv("COLUMNS", "80")
    out = cli("reproduce", "certificates-by-n", "--cell", "lenet-mnist, fcnn-mnist", "--n", 9).out
    assert out.count("0.250 ± 0.000") == 8
    assert out.count("1,234 ± 0") == 2
    assert "cell = lenet-mnist, fcnn-mnist" in " ".join(out.split())


def test_with_no_name_it_lists_them(cli):
    assert [each["name"] for each in cli("reproduce", "--json").json["experiments"]] == [
        *EXPERIMENTS
    ]
    assert len(EXPERIMENTS) == 13


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("mnist-4v8", "Did you mean 'mnist-4v9'"),
        ("certificates --cell fcnn", "Choose fcnn-mnist"),
        ("certificates --cell fcnn-mnist,", "no cell ''"),
        ("mnist-4v9 --cell fcnn", "no cells"),
        ("mnist-4v9 --n 1,000", "thousands"),
    ],
)
def test_mistakes(cli, arguments, words):
    outcome = cli("reproduce", *arguments.split())
    assert outcome.code == 2
    assert words in outcome.err
