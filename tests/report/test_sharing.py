"""The default page, a notebook's output and `--no-rows` show nothing of any single person."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier
from support import blobs, run, table

import genbound

TEN = ("--supersamples", 1, "--splits", 20, "--jobs", 1)


def people(rows=300):
    noisy = table(rows).assign(note=[f"secret note {row}" for row in range(rows)])
    return noisy.set_axis([f"person{row}@example.org" for row in range(rows)])


@pytest.mark.slow
def test_rows_are_on_the_second_page_alone(tmp_path):
    rows = people()
    X, show = rows[list("abc")], rows[["note"]]
    first = run("forest", X, rows.label, show=show, out=tmp_path / "a")
    second = run("linear", X, rows.label, out=tmp_path / "b")
    found, both = first.summary(), genbound.compare(first, second)
    shared = [(first.path / "report.html").read_text(), json.dumps(found.to_dict(rows=False))]
    shared += [form for each in (found, both) for form in (each._repr_html_(), repr(each))]
    assert not any("person" in text or "secret" in text for text in shared)
    for private in ((first.path / "rows.html").read_text(), str(found)):
        assert "person" in private
        assert "secret" in private


@pytest.mark.slow
def test_images_are_on_the_second_page_alone(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8)
    made = run("forest", images, np.arange(60) % 2, out=tmp_path)
    assert "<img" not in (tmp_path / "report.html").read_text() + made.summary()._repr_html_()
    assert "<img" in (tmp_path / "rows.html").read_text()


@pytest.mark.slow
def test_no_rows_keeps_them_out_of_the_terminal_and_the_json(cli):
    pd.concat([people(), people()[:1]]).rename_axis("mail").to_csv("t.csv")
    options = ("--target", "label", "--id-column", "mail", "--ignore", "note", "--show", "note")
    assert "secret note" in cli("measure", "t.csv", *options, *TEN, "--out", "a").out
    cli("measure", "t.csv", *options, *TEN, "--learner", "linear", "--out", "b")
    for command in (("report", "a"), ("report", "a", "b"), ("measure", "t.csv", *options, *TEN)):
        for form in ((), ("--json",)):
            outcome = cli(*command, "--no-rows", *form)
            assert outcome.code == 0
            assert not re.search(
                "example.org|secret note|counted from 0", outcome.out + outcome.err
            )
    (pair,) = cli("report", "a", "b", "--no-rows", "--json").json["paired"]
    assert (pair["only_first"], pair["only_second"]) == (None, None)
    assert "example.org" not in Path("comparison.html").read_text()
    assert "example.org" in Path("comparison-rows.html").read_text()


def test_small_cells_are_counted_in_groups(tmp_path):
    X, y = blobs(600)
    patients, labels = np.arange(600) // 20, np.array(["flu", "cold"], dtype=object)[y]
    labels[patients == 7] = "rare disease"
    found = run("knn", X, labels, groups=patients, out=tmp_path).summary()
    assert "rare disease" in (tmp_path / "rows.html").read_text()
    assert "rare disease" not in (tmp_path / "report.html").read_text()
    assert "rare disease" not in json.dumps(found.to_dict(rows=False)) + repr(found)


def test_a_rare_class_enters_no_shared_subgroup_figure():
    X, y = blobs(300, shift=20)  # only the rare row is ever wrong
    labels = np.array(["flu", "cold"], dtype=object)[y]
    labels[17] = "rare disease"
    generator = np.random.default_rng(1)
    about = pd.DataFrame({name: generator.integers(3, size=300) for name in ("site", "sex", "age")})
    found = run("knn", X, labels, slices=about).summary()
    assert sum(each.heldout_loss.mean > 0 for each in found.slices) == 3
    shared = found.to_dict(rows=False)
    assert len(shared["slices"]) == 9
    for each in shared["slices"]:
        assert each["heldout_loss"]["mean"] == each["train_loss"]["mean"] == 0
        assert each["metrics"]["balanced_accuracy"]["heldout"]["mean"] == 1


@pytest.mark.parametrize(("flips", "shown"), [(3, None), (12, 12)])
def test_counts_from_1_to_9_are_not_given(flips, shown):
    X, y = blobs(400, shift=20)
    y[:: 400 // flips + 1] ^= 1
    found = run("linear", X, y).summary()
    assert found.to_dict()["memorization"]["suspect"] == flips
    assert found.to_dict(rows=False)["memorization"]["suspect"] == shown
    assert ("Fewer than 10 of the 400 labels" in found._repr_html_()) == (shown is None)
    assert not re.search(r"\b[1-9] of the 400", found._repr_html_())


def test_a_shared_finding_is_no_milder_than_the_full_one():
    X, y = blobs(400, shift=20)
    labels = np.array(["flu", "cold"], dtype=object)[y]
    labels[::13], labels[1] = "hard", "rare"  # the page omits `hard`, to hide `rare`
    found = run("linear", X, labels).summary()
    full, shared = (
        next(each for each in record["findings"] if each["topic"] == "subgroups")
        for record in (found.to_dict(), found.to_dict(rows=False))
    )
    assert full["level"] == shared["level"] == "serious"
    assert "hard" in full["statement"]
    assert "hard" not in shared["statement"]


def test_the_command_does_not_name_a_rare_positive_class(tmp_path):
    X, _ = blobs(200)
    labels = np.where(np.arange(200) % 50 == 7, "rare disease", "well")
    run("knn", X, labels, positive="rare disease", out=tmp_path)
    assert "rare disease" in (tmp_path / "rows.html").read_text()
    assert "rare disease" not in (tmp_path / "report.html").read_text()


def test_neither_parameters_nor_slices_name_a_person(tmp_path):
    rows = table(400).assign(patient_id=[f"patient {row % 8}" for row in range(400)])
    labels = rows.label.mask(rows.index == 3, "rabies")
    model = DecisionTreeClassifier(class_weight={"no": 1, "yes": 1, "rabies": 50})
    run(model, rows[["a"]], labels, slices=rows[["patient_id"]], out=tmp_path)
    for word in ("rabies", "patient 7"):
        assert word in (tmp_path / "rows.html").read_text()
        assert word not in (tmp_path / "report.html").read_text()
