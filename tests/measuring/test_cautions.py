"""Warnings are typed records, which are stored, shared, and raised in Python."""

import json
import shutil
import warnings
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from support import SMALL, blobs, certify, run, table

import genbound
from genbound import migrations
from genbound.cautions import about_data
from genbound.cautions.kinds import KINDS, StoredCaution

ROOT = Path(__file__).parents[2]
MANUAL = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
QUICK = {"supersamples": 1, "splits": 2}
LEAKY = table(40).assign(answer=lambda rows: rows.label)


def example_of(kind):
    values = {str: "{private}", int: 1234, float: 0.25}
    fields = [field for field in msgspec.structs.fields(kind) if field.required]
    return kind(*(values.get(field.type, ("age", 3)) for field in fields))


@pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
def test_each_kind_is_worded_stored_shared_and_in_the_manual(kind):
    caution = example_of(kind)
    assert "{self" not in caution.message
    assert caution.message == " ".join(caution.message.split())
    assert msgspec.json.decode(msgspec.json.encode(caution), type=StoredCaution) == caution
    assert f"`{caution.name}`" in MANUAL

    shared = caution.shareable()
    assert shared.to_dict() | {"message": caution.message} == caution.to_dict()
    assert shared.effect is caution.effect
    if kind.may_quote_row:
        assert "private" not in repr(shared)
    if caution.doubts_guarantee:  # A withheld guarantee's statement needs the cause and remedy.
        assert kind.gist or not kind.may_quote_row


def test_a_users_text_is_no_template():
    assert "{self.name}  {" in about_data.PossibleTotals("{self.name}  {").message


@pytest.mark.parametrize(
    ("name", "is_shared"),
    [("time_order", True), ("mixed_column", False), ("duplicate_rows", False), ("gone", False)],
)
def test_a_sentence_of_an_old_format_is_kept_and_shared_only_if_it_quotes_no_row(name, is_shared):
    old = {"name": name, "message": "As {stored}.", "doubts_guarantee": False}
    stored = migrations.run_manifest({"cautions": [old], "learner": None}, version=2)
    (caution,) = msgspec.convert(stored["cautions"], list[StoredCaution])
    assert (caution.name, caution.message) == (name, "As {stored}.")
    assert ("stored" in caution.shareable().message) == is_shared


@pytest.mark.parametrize("name", [np.int64(7), pd.Timestamp("2024-01-01"), ("a", 1), 0.5])
def test_a_column_of_any_name_can_be_stored_in_a_warning(name):
    X, y = blobs(40)
    rows = pd.DataFrame(np.c_[X[:, 0], y], columns=pd.Index([3, name], dtype=object))
    (caution,) = certify("knn", rows, y).warnings
    assert caution.name == "target_in_features"
    assert str(name) in caution.message


@pytest.fixture
def raised():
    """Return a function that gives the names of the GenboundWarnings raised so far."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        def names():
            ours = [each for each in caught if each.category is genbound.GenboundWarning]
            assert all(Path(each.filename).is_relative_to(ROOT / "tests") for each in ours)
            return [str(each.message).partition(":")[0] for each in ours]

        yield names


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_run_raises_a_doubt_once_when_it_is_known_and_no_remark(raised, tmp_path, is_kept):
    made = run("knn", LEAKY, "label", out=tmp_path if is_kept else None, **QUICK)
    assert raised() == (["target_in_features"] if is_kept else [])
    made.summary()
    assert "small_sample" in [each.name for each in made.summary(delta=0.1).warnings]
    assert raised() == ["target_in_features"]


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_sweep_raises_a_doubt_once_for_all_its_runs(raised, tmp_path, is_kept):
    options = SMALL | QUICK | {"out": tmp_path if is_kept else None}
    runs = genbound.sweep("knn", LEAKY, "label", n=[10, 20], **options)
    assert raised() == ["target_in_features"]
    genbound.compare(*runs)
    assert raised() == ["target_in_features"]


def test_a_certificate_and_imported_predictions_raise_theirs(raised, tmp_path):
    certify("knn", LEAKY, "label")
    genbound.export_plan(LEAKY, "label", out=tmp_path / "run", **QUICK)
    assert raised() == ["target_in_features"]
    always = np.full(40, "yes")
    np.savez(tmp_path / "predictions.npz", **{"s0-split0": always, "s0-split1": always})
    genbound.import_predictions(tmp_path / "run", tmp_path / "predictions.npz").summary()
    assert raised() == ["target_in_features", "target_in_features"]


def test_an_overruled_sign_is_not_raised(raised):
    folder = ROOT / "tests" / "fixtures" / "certificate-2-doubt"
    genbound.load(folder, independent_rows=True)
    assert raised() == []
    genbound.load(folder)
    assert raised() == ["time_order"]


def test_the_command_line_prints_a_warning_once_and_raises_none(raised, cli):
    LEAKY.to_csv("t.csv", index=False)
    outcome = cli("certify", "t.csv", "--target", "label", "--model", "knn", "--json")
    assert outcome.err.count("target_in_features") == 1
    assert raised() == []


@pytest.mark.filterwarnings("error::genbound.GenboundWarning")
def test_a_warning_that_is_made_an_error_quotes_no_row_and_loses_no_report(tmp_path):
    with pytest.raises(genbound.GenboundWarning, match="duplicate_rows") as error:
        run("knn", pd.concat([table(40), table(40)]), "label", out=tmp_path, **QUICK)
    assert "counted from 0" not in str(error.value)
    assert "counted from 0" in (tmp_path / "summary.json").read_text()


def test_a_withheld_certificate_is_still_checked_against_its_counts(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "certificate-2-doubt", tmp_path / "c")
    stored = json.loads((folder / "certificate.json").read_text())
    stored["counts"]["heldout_loss"] += 0.1
    (folder / "certificate.json").write_text(json.dumps(stored))
    with pytest.raises(genbound.GenboundError, match="heldout_loss is stated as"):
        genbound.load(folder, independent_rows=True)
