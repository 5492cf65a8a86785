"""libsvm, ARFF, folders of text files, long texts, wide tables, and the limits on a file."""

import bz2
import csv
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from genbound.data.columns import ColumnReader
from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError

ARFF = """% Two lines, of
% comment
@RELATION 'the weather' today
@ATTRIBUTE 'wind speed'\tREAL
@attribute\tvisits integer
@attribute zone{1, 2, 'far away'}
@attribute note string
@attribute seen date "yyyy-MM-dd HH:mm:ss"
@attribute grade {1,2,3}

@data
1.234,3,1,'a, b',"2024-01-31 10:00:00",1
?,4,'far away',c,?,2
% a comment
-2,5,?,'it\\'s',"2024-02-01 00:00:00",3
{1 6, 3 d, 4 ?, 5 3}
"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="t", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(tmp_path / name, ReadOptions(**options))

    return read


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(tmp_path, read, zero_based):
    X, y = np.array([[0, 0, 0], [1.5, 0, -2], [0, 1e-9, 0], [3, 4, 5]]), [-1, 1, 1, -1]
    path = str(tmp_path / "a")
    dump_svmlight_file(X, y, path, zero_based=zero_based, comment="a, b", query_id=[7, 7, 2, 2])
    text = Path(path).read_text()
    for content in (text, bz2.compress(text.encode()), text.replace("\n", "\r\n").encode("utf-16")):
        dataset = read(content)
        assert np.array_equal(dataset.X.toarray(), X)
        assert (dataset.y.tolist(), dataset.groups.tolist()) == (y, [0, 0, 1, 1])
        assert dataset.X.indices.dtype == np.int32


def test_arff(read):
    dataset = read(ARFF)
    wanted = {
        "wind speed": [1.234, None, -2, 0],
        "visits": [3, 4, 5, 6],
        "zone": ["1", "far away", None, "1"],
        "note": ["a, b", "c", "it's", "d"],
        "seen": np.array(["2024-01-31T10", "NaT", "2024-02-01", "NaT"], dtype="datetime64[us]"),
    }
    pd.testing.assert_frame_equal(dataset.X, pd.DataFrame(wanted))
    assert dataset.y.tolist() == ["1", "2", "3", "3"]
    assert read(ARFF, target="Visits", task="regression").y.tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("1 1:2\n" * 6 + "1 3:1 2:1\n", {}, "libsvm.*rising index"),
        ("1,2 1:2\n" * 6, {}, "libsvm.*one label"),
        ("1 1:2\n" * 6, {"target": "y"}, "libsvm.*Leave out target="),
        ("1 1:2\n0 2000000000:1\n" * 2, {}, "limit is 100,000,000 columns"),
        (ARFF.replace(",c,", ",c,d,"), {}, "ARFF.*line 13"),
        (ARFF.replace("?,2", "?,9"), {}, "ARFF.*9.*line 13"),
        (ARFF.replace("note string", "note relational"), {}, "ARFF.*line 7"),
        ("@relation a\n@data\n", {}, "ARFF"),
        ('{"y": ' + "1" * 5000 + "}", {}, "Line 1 .* has too long a number"),
        ('{"a": ' * 101 + "1" + "}" * 101, {}, "Line 1 .* limit of 100 levels"),
        ("", {"name": "t.json"}, "empty"),
    ],
    ids=range(11),
)
def test_faults_are_named(read, content, options, message):
    with pytest.raises(GenboundError, match=message):
        read(content, **options)


def test_a_folder_of_text_files_for_each_class(tmp_path):
    files = {
        "README.txt": b"About",
        "chart.png": b"",
        "bad/1.txt": "Öde,\r\nsehr öde.\r\n".encode("utf-8-sig"),
        "bad/2.TXT": "A café bore".encode("cp1252"),
        "bad/.DS_Store": b"\0",
        "good/more/3.txt": "楽しい".encode("utf-16"),
        "good/4.txt": b"",
    }
    for name, content in files.items():
        (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / name).write_bytes(content)
    dataset = read_dataset(tmp_path, ReadOptions())
    assert dataset.X.tolist() == ["Öde,\nsehr öde.", "A café bore", "", "楽しい"]
    assert dataset.y.tolist() == ["bad", "bad", "good", "good"]
    assert dataset.index[0] == "all/bad/1.txt"
    assert dataset.column("text", "--show").tolist() == dataset.X.tolist()
    assert [("2.TXT" in caution.message, caution.name) for caution in dataset.cautions] == [
        (True, "encoding_guessed")
    ]
    with pytest.raises(GenboundError, match=r"Text files .* \(--image-size\)"):
        read_dataset(tmp_path, ReadOptions(image_size=4))


def long_texts():
    line = 'they said " no , never " ; and , " why ? " | so it went on \n'
    return [f"review {row} : " + line * (30 + row) + "end" for row in range(20)]


def film_reviews():
    path = Path(os.environ.get("GENBOUND_DATA", ""), "review_polarity.tar.gz")
    if not path.is_file():
        pytest.skip("needs the film reviews under GENBOUND_DATA")
    with tarfile.open(path) as tar:
        members = (member for member in tar if member.name.endswith(".txt"))
        return [tar.extractfile(next(members)).read().decode() for _ in range(20)]


@pytest.mark.parametrize("make", [long_texts, film_reviews])
@pytest.mark.parametrize("form", [{}, {"sep": ";"}, {"sep": "\t"}, {"quoting": csv.QUOTE_ALL}])
def test_long_quoted_texts_with_line_breaks(read, make, form):
    frame = pd.DataFrame({"text": make(), "label": list("ab") * 10})
    for columns in (["text", "label"], ["label", "text"]):
        dataset = read(frame[columns].to_csv(index=False, **form), target="label")
        assert dataset.X["text"].tolist() == frame["text"].str.strip().tolist()


@pytest.mark.parametrize(
    ("name", "is_date"),
    [
        *(
            (name, True)
            for name in ("date", "DueDate", "date_of_birth", "valid_to_date", "to_date")
        ),
        *((name, False) for name in ("revenue_to_date", "YearToDate", "Value at date", "update")),
        ("due_date_balance", False),
    ],
)
def test_only_dates_are_taken_for_day_counts(read, name, is_date):
    dataset = read(f"{name},y\n" + "25000.5,a\n41000,b\n" * 2, target="y")
    assert dataset.X[name].dtype.kind == ("M" if is_date else "f")


@pytest.mark.parametrize("labels", ["é a", "£x x", "°C µg", "да нет", "✓ ✗", "😀 a", "\x1b[0m *"])
def test_utf8_is_never_taken_for_a_code_page(read, labels):
    dataset = read("x,y\n" + "".join(f"1.5,{y}\n" for y in labels.split() * 4), target="y")
    assert (dataset.y[:2].tolist(), dataset.cautions) == (labels.split(), ())


@pytest.mark.slow
def test_many_columns_at_once_are_read_as_each_alone(read, monkeypatch):
    pool = ["0", "7", "-3", "007", "1.5", "1.234", "0.125", "12,5", "1e3", "", "NA", "inf", "2.0"]
    pool += ["9007199254740993", "5.", "1.234e+05"]
    random = np.random.default_rng(0)

    def outcomes(texts):
        for text, decimal in texts:
            try:
                dataset = read(text, target="y", decimal=decimal)
                yield dataset.X.to_json(), list(dataset.X.dtypes), dataset.cautions
            except GenboundError as error:
                yield str(error)

    texts = []
    for _ in range(60):
        cells = {name: random.choice(random.choice(pool, 2), 6) for name in "uvw"}
        text = pd.DataFrame(cells | {"y": list("ababab")}).to_csv(
            index=False, sep=random.choice([",", ";"])
        )
        texts.append((text, random.choice([None, None, ".", ","])))
    together = list(outcomes(texts))
    monkeypatch.setattr(ColumnReader, "_read_simple_numbers", lambda *_: ({}, []))
    assert together == list(outcomes(texts))


def test_a_wide_table_has_one_block_for_each_type(read):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 3000))).add_prefix("x")
    frame = frame.astype(dict.fromkeys(frame.columns[::2], np.int64))
    X = read(frame.copy().assign(y=list("ab") * 4).to_csv(index=False), target="y").X
    assert X.equals(frame)
    assert X._mgr.nblocks == 2


LIMITED = """
import resource, sys, psutil
from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError
read_dataset(sys.argv[1], ReadOptions(target="y"))
print("sklearn" in sys.modules)
room = psutil.Process().memory_info().vms + 400_000_000
resource.setrlimit(resource.RLIMIT_AS, (room, room))
for path in sys.argv[2:]:
    try:
        read_dataset(path, ReadOptions(target="y"))
    except GenboundError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_limits_are_named_in_little_memory_and_without_scikit_learn(tmp_path):
    new_keys = "\n".join(json.dumps({f"k{row}": 1, "y": row % 2}) for row in range(20_000))
    files = {
        "False": "x,y\n" + "1,a\n2,b\n" * 2,
        "Line 1 has 2,000,000 columns, and the limit is 1,000,000": "a," * 1_999_999 + "y\n",
        "Line 2 is longer than the limit of 50,000,000": "x,y\n" + "a" * 50_000_001,
        "Line 1 is nested deeper than the limit of 100": '{"a":' * 2000 + "1" + "}" * 2000,
        "nested deeper than the limit of 100": '{"a":' + "[" * 20_000 + "]" * 20_000 + "}",
        "different keys, such as 'k3161'. The limit is 200 cells": new_keys,
    }
    paths = [tmp_path / str(number) for number in range(len(files))]
    for path, text in zip(paths, files.values(), strict=True):
        path.write_text(text)
    said = subprocess.check_output([sys.executable, "-c", LIMITED, *paths], text=True, timeout=120)
    for wanted, line in zip(files, said.splitlines(), strict=True):
        assert wanted in line
