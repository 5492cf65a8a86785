"""Texts without labels: where they come from, what a pretrained model adds, and who sees them."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import wordy
from sklearn.metrics import roc_auc_score
from support import run

import genbound
from genbound import GenboundError, capacity
from genbound.data.source import ReadOptions, as_dataset, read_dataset
from genbound.execution.local import LocalExecutor
from genbound.information.memorization import CoinTest, discoveries
from genbound.learners.trainers import CodeTrainer

TWO_BLOCKS = {"supersamples": 1, "splits": 20}
PLANTED, MARKUP = 7, "<script>alert('&')</script>"
TEXTS = wordy.texts()
TEXTS[PLANTED] = " ".join([*TEXTS[PLANTED].split()[:20], wordy.SECRET])
PROSE = [f"Text {row} is short." for row in range(20)]
PROSE[3:6] = ['She said "no", twice; then left.', "One, two, three", "Café | bar\nand more"]


@pytest.fixture
def calls(monkeypatch):
    return wordy.act_as_pretrained(monkeypatch)


def read(path, **options):
    return read_dataset(path, ReadOptions(labels_optional=True, **options))


@pytest.mark.parametrize("rate", [1e-4, 0.01])
def test_the_attack_beats_the_loss_and_its_ratio_and_exposes_a_planted_text(calls, rate):
    result = run(wordy.fine_tuning(rate, noise=rate / 3), TEXTS, **TWO_BLOCKS)
    (batch,), summary = result.evidence(), result.summary()
    before = wordy.Unigrams(wordy.PRETRAINED).losses(TEXTS)
    for score in (batch.losses, batch.losses / before[batch.rows]):
        assert summary.audit.auc > roc_auc_score(batch.trained.ravel(), -score.ravel())
    assert summary.rows["exposed"][PLANTED]
    assert summary.audit.exposed < 100
    assert summary.to_dict()["loss"]["baseline"] == pytest.approx(before.mean())
    assert f"Before training, it is {before.mean():.3f}" in " ".join(str(summary).split())


@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_a_learning_rate_of_zero_leaks_nothing(calls, rounding):
    summary = run(wordy.fine_tuning(0, noise=rounding), TEXTS, **TWO_BLOCKS).summary()
    low, high = summary.audit.interval
    assert low < 0.5 < high
    assert summary.audit.auc == pytest.approx(0.5, abs=0.03)
    assert summary.audit.exposed == summary.rows["flagged"].sum() == 0
    assert {each.level for each in summary.findings} == {"none"}


def test_training_that_harms_the_model_is_serious(calls):
    summary = run(wordy.fine_tuning(0, noise=2), TEXTS, supersamples=1).summary()
    assert (summary.findings[0].topic, summary.findings[0].level) == ("overfitting", "serious")
    assert "worse on new rows" in summary.findings[0].statement


def test_one_row_of_200_can_be_exposed_by_two_blocks_and_chance_seldom_exposes_any():
    generator, found, false_alarms = np.random.default_rng(0), 0, 0
    for _ in range(200):
        blocks = [generator.permuted(np.arange(10)[:, None] + np.zeros(200), axis=0) for _ in "ab"]
        heldout = np.vstack(blocks) < 5
        losses = generator.normal(size=heldout.shape)
        losses[:, 0] += 8 * heldout[:, 0]
        test = CoinTest()
        test.add(np.arange(200), heldout, losses, (10, 10))
        is_found = discoveries(test.p_values(np.arange(200)))
        found, false_alarms = found + is_found[0], false_alarms + is_found[1:].any()
    assert found == 200
    assert false_alarms <= 10


def test_the_losses_before_training_are_computed_once(calls, tmp_path):
    for splits in (2, 4):
        result = run(wordy.fine_tuning(0.01), TEXTS, supersamples=1, splits=splits, out=tmp_path)
    assert calls == [200]
    (tmp_path / "data.npz").unlink()
    again = run(wordy.fine_tuning(0.01), TEXTS, supersamples=1, splits=4, out=tmp_path)
    assert again.summary().to_dict()["loss"] == result.summary().to_dict()["loss"]


def test_the_learners_scale_gives_a_guarantee_unless_the_user_gives_another(calls):
    for given, scale in ((None, math.log(410)), (20, 20)):
        summary = run(wordy.fine_tuning(0.01), TEXTS, supersamples=1, loss_scale=given).summary()
        assert f"loss / {scale:g}," in summary.heldout_guarantee.statement
        assert summary.heldout_loss.mean / scale < summary.heldout_guarantee.risk < 1


def test_only_the_private_page_shows_texts_and_every_report_has_the_notes(calls, tmp_path):
    marked = [f"{text} {MARKUP}" for text in TEXTS]
    result = run(wordy.fine_tuning(0.01), marked, **TWO_BLOCKS, out=tmp_path)
    summary, private = result.summary(), (tmp_path / "rows.html").read_text()
    most_exposed = TEXTS[summary.rows.sort_values(["exposure", "memorization"]).index[-1]]
    assert f"{most_exposed} &lt;script&gt;alert(&#39;&amp;&#39;)" in private
    assert "<script>" not in private
    shared = [(tmp_path / "report.html").read_text(), summary._repr_html_(), repr(summary)]
    shared.append(json.dumps(summary.to_dict(rows=False)))
    for text in (*shared, str(summary), json.dumps(summary.to_dict())):
        assert not any(each[:20] in text for each in (*TEXTS, wordy.SECRET))
        assert "Cut 12 of 200 texts." in " ".join(text.split())
    run(wordy.fine_tuning(0.01), marked, **TWO_BLOCKS, out=tmp_path, thumbnails=False)
    assert not any(most_exposed.encode() in path.read_bytes() for path in tmp_path.glob("*.*"))


def test_a_large_model_gets_fewer_workers(monkeypatch):
    used = []
    monkeypatch.setattr(CodeTrainer, "worker_memory", 3 * 10**9)
    monkeypatch.setattr(capacity, "free_memory", lambda: 5 * 10**9)
    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    monkeypatch.setattr(LocalExecutor, "close", lambda self: used.append(self.workers))
    run(wordy.fine_tuning(0.01), TEXTS, supersamples=1, splits=4, jobs=None)
    assert set(used) == {1}
    with pytest.raises(GenboundError, match="Use --jobs 1"):
        run(wordy.fine_tuning(0.01), TEXTS, jobs=2)


def test_json_lines_are_sliced_by_a_column_that_the_learner_never_gets(cli, tmp_path):
    wordy.write_json_lines(tmp_path / "texts.jsonl", text=TEXTS, site=["a", "b"] * 100)
    (tmp_path / "model.py").write_text(
        "import wordy\n"
        "def fit(X, y, seed):\n"
        "    assert list(X.columns) == ['text'] and y is None\n"
        "    return wordy.fine_tuning(0.05)(X, y, seed)\n"
    )
    plan = ["--supersamples", 1, "--splits", 4, "--json"]
    slicing = ["--ignore", "site", "--slice", "site"]
    record = cli("measure", "texts.jsonl", "--learner", "model.py:fit", *slicing, *plan).json
    assert [each["value"] for each in record["slices"]] == ["a", "b"]
    from_list = run(wordy.fine_tuning(0.05), TEXTS, supersamples=1, splits=4).summary()
    assert record["heldout_loss"]["mean"] == pytest.approx(from_list.heldout_loss.mean)


@pytest.mark.parametrize(
    "texts", [PROSE, [f"All {row} texts have five words" for row in range(20)]]
)
@pytest.mark.parametrize("options", [{"index": False}, {"index": True, "sep": ";"}])
def test_a_column_of_texts_is_read_as_it_was_saved(tmp_path, texts, options):
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "texts.csv", **options)
    assert read(tmp_path / "texts.csv").X.to_dict("list") == {"text": texts}


@pytest.mark.parametrize(
    "form", ["sep=,\ntext\n{}", "```csv\ntext\n{}```\n", "# exported\ntext\n{}"]
)
def test_what_stands_around_a_column_of_texts_is_no_text(tmp_path, form):
    rows = pd.DataFrame({"text": PROSE}).to_csv(index=False, header=False)
    (tmp_path / "texts.csv").write_text(form.format(rows), "utf-8")
    assert read(tmp_path / "texts.csv").X.to_dict("list") == {"text": PROSE}


def test_a_first_text_is_not_taken_for_the_header(tmp_path):
    path = tmp_path / "texts.csv"
    pd.DataFrame({"text": PROSE}).to_csv(path, index=False, header=False)
    with pytest.raises(GenboundError, match="--header-row"):
        read(path)
    assert read(path, header_row=0).X.to_dict("list") == {"column_1": PROSE}


def test_a_table_with_titles_is_still_split_without_a_target(tmp_path):
    lines = ["Measurements", "of May", "", "a;b", *(f"{row},5;{row}" for row in range(6))]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    assert read(tmp_path / "table.csv").X["a"].tolist() == [row + 0.5 for row in range(6)]


def test_a_flat_folder_is_a_text_for_each_file(tmp_path):
    for row, text in enumerate(PROSE):
        encoding = ("utf-8", "utf-8-sig", "utf-16")[row % 3]
        (tmp_path / f"{row:02}.txt").write_text(text + "\n", encoding, newline="\r\n")
    (tmp_path / "notes.md").write_text("These are no rows.")
    dataset = read(tmp_path)
    assert dataset.X.tolist() == PROSE
    assert (dataset.task, dataset.index[1]) == ("unsupervised", "01.txt")
    assert "Skipped 1 file other than text files: 'notes.md'." in dataset.notes
    with pytest.raises(GenboundError, match=r"a folder of \.txt files for each class"):
        genbound.measure("linear", tmp_path)


def test_a_folder_for_each_class_keeps_its_labels_unless_the_task_has_none(tmp_path):
    for row, text in enumerate(PROSE):
        (tmp_path / "ab"[row % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[row % 2] / f"{row}.txt").write_text(text)
    assert read(tmp_path).classes == ("a", "b")
    dataset = as_dataset(tmp_path, None, task="unsupervised")
    assert (dataset.y, sorted(dataset.X)) == (None, sorted(PROSE))
