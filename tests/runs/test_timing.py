"""Time limits, and figures before the end. The learners here spend time on a clock of our own."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import blobs, run, summary, table, warned

import genbound
from genbound import GenboundError, bounds
from genbound.report.progress import RunProgress
from genbound.runs.timing import AnalysisTime

DATA = blobs(3200, shift=1)
FULL = {"supersamples": 5, "splits": 30}


class Clock:
    now = 0.0

    @staticmethod
    def monotonic():
        return Clock.now


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(Clock, "now", 0.0)
    monkeypatch.setattr("genbound.runs.timing.time", Clock)
    monkeypatch.setattr("genbound.report.progress.time", Clock)


class Costly:
    def __init__(self, seconds):
        self.seconds = seconds

    def describe(self):
        return {}

    def fit(self, X, y, *, seed):
        Clock.now += self.seconds(len(y))
        self.centres = np.array([np.asarray(X)[y == label, 0].mean() for label in (0, 1)])
        return self

    def predict(self, X):
        return np.abs(np.asarray(X)[:, :1] - self.centres).argmin(axis=1)


@pytest.mark.parametrize(
    ("seconds", "least_n"),
    [(lambda n: n / 100, 140), (lambda n: (n / 300) ** 2, 280), (lambda n: 1 + n / 1e4, 1600)],
)
def test_it_ends_near_the_limit_with_two_blocks_and_a_guarantee(seconds, least_n):
    found = summary(Costly(seconds), *DATA, time_limit=60, **FULL)
    assert 50 < Clock.now < 66
    assert found.n >= least_n
    assert 20 <= found.to_dict()["trainings"] < 150
    assert f"n = {found.n:,}" in warned(found)["time_limited"]
    assert found.heldout_guarantee.doubts == []
    assert found.heldout_loss.mean < found.heldout_guarantee.risk < 0.6


@pytest.mark.slow
def test_more_time_goes_on_at_the_same_n_and_still_pays_for_it(tmp_path):
    learner = Costly(lambda n: n / 100)
    first = summary(learner, *DATA, time_limit=60, out=tmp_path, **FULL)
    rung = round(2 * np.log2(1600 / first.n))
    share = 1 / ((rung + 1) * (rung + 2))
    more = summary(learner, *DATA, time_limit=1e6, out=tmp_path, **FULL)
    assert (more.n, more.to_dict()["finished"]) == (first.n, True)
    plain = run(learner, *DATA, n=first.n, **FULL)
    assert more.gap == plain.summary().gap
    assert more.heldout_guarantee.risk == pytest.approx(
        plain.summary(delta=0.05 * share / 2).heldout_guarantee.risk
    )
    errors = np.concatenate(
        [(each.losses * ~each.trained).sum(axis=1) for each in plain.evidence()]
    )
    stopped = errors[: first.to_dict()["trainings"]]
    assert first.heldout_guarantee.risk == pytest.approx(
        bounds.mean_clopper_pearson(stopped, n=first.n, delta=0.05 * share / 30)
    )


def test_a_given_n_is_kept(tmp_path):
    with pytest.raises(GenboundError, match="No block of 10 trainings fits into 20 seconds"):
        run(Costly(lambda n: 5), *DATA, n=1000, time_limit=20, out=tmp_path, **FULL)
    assert Clock.now == 25  # five trainings, and no time spent on checking them
    found = summary(Costly(lambda n: 5), *DATA, n=1000, time_limit=40, out=tmp_path, **FULL)
    assert (found.n, found.to_dict()["trainings"]) == (1000, 10)


def test_too_short_a_limit_still_gives_one_block():
    found = summary(Costly(lambda n: 1), *DATA, time_limit=1, **FULL)
    assert (found.n, found.to_dict()["trainings"]) == (25, 10)


def test_figures_come_from_the_first_training_on(capsys):
    found = summary(Costly(lambda n: 10), *DATA, progress=True)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("So far")]
    assert "from 1 of 20 trainings, with 95% intervals" in lines[0]
    assert len(lines) > 2
    assert f"held-out loss {found.heldout_loss.mean:.1f}" in lines[-1]


@pytest.mark.parametrize(
    ("when", "seconds", "told"),
    [(0, 45, False), (1, 45, True), (1, 4, False)],
    ids=["a slow start", "slow after the first result", "a short pause"],
)
def test_a_long_run_says_so_early_and_a_slow_start_does_not(capsys, when, seconds, told):
    """Each training takes a second, but the workers stall for `seconds` after `when` results."""
    stored = run("knn", *blobs())
    folder, progress = stored._folder, RunProgress(shown=True)
    progress.follow(folder, at_a_time=1, timed=False)
    progress.start(done=0, total=20)
    for number, key in enumerate(folder.plan.by_key):
        if number == when:
            Clock.now += seconds
        Clock.now += 1
        progress.advance(key, folder.store.read(key))
    said = capsys.readouterr().err
    assert ("over five minutes" in said and "--time-limit" in said) == told


STOPPING = """
import os
def fit(X, y, seed):
    os.environ["FITS"] += "."
    if len(os.environ["FITS"]) > {}:
        raise KeyboardInterrupt
    return lambda rows: y[[0] * len(rows)]
"""


@pytest.mark.parametrize("after", [3, 13])
def test_ctrl_c_says_what_is_known(cli, monkeypatch, after):
    monkeypatch.setenv("FITS", "")
    table().to_csv("t.csv", index=False)
    Path("m.py").write_text(STOPPING.format(after))
    flags = ("--target", "label", "--learner", "m.py:fit", "--jobs", 1, "--out", "run")
    outcome = cli("measure", "t.csv", *flags)
    assert outcome.code == 130
    assert "repeat the command" in outcome.err
    if after < 10:
        assert "So far, from 3 of 150 trainings" in outcome.err
        return
    assert "unfinished" in outcome.out
    assert "unfinished" in Path("run/report.html").read_text()
    stored = json.loads(Path("run/summary.json").read_text())
    assert (stored["finished"], stored["trainings"]) == (False, 10)
    assert stored == genbound.load("run").summary().to_dict()


def test_a_long_run_in_this_process_says_so_once(capsys):
    run(Costly(lambda n: 100), *blobs(), progress=True)
    assert capsys.readouterr().err.count("over five minutes") == 1


@pytest.mark.parametrize(
    ("fixed", "per_pair", "ends"), [(0, 0, 54), (20, 0, 34), (100, 0, 6), (0, 0.0025, 27)]
)
def test_training_stops_in_time_for_the_analysis(monkeypatch, fixed, per_pair, ends):
    """Each training takes a quarter of a second. With `per_pair`, its analysis takes another."""
    monkeypatch.setattr(AnalysisTime, "of", lambda *_: AnalysisTime(fixed, per_pair))
    monkeypatch.setattr("genbound.runs.timing._GRACE", 0)
    learner = Costly(lambda n: 0.25)
    found = summary(learner, *DATA, n=100, time_limit=60, supersamples=10, splits=30)
    stored = found._run._folder.store.count() - 2  # Two trainings check the learner.
    assert stored * 0.25 == pytest.approx(ends, abs=0.3)
