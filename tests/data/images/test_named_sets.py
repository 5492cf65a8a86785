"""Published sets are downloaded once, here from a local server, and checked by their content."""

import gzip
import hashlib
import io
import os
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from genbound.data.published import NAMED_SETS
from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError

RANDOM = np.random.default_rng(0)
GREY = RANDOM.integers(0, 256, (10, 28, 28), dtype=np.uint8)
COLOUR = RANDOM.integers(0, 256, (10, 32, 32, 3), dtype=np.uint8)
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
RECORDS = [
    bytes([label]) + b"".join(image[..., plane].tobytes() for plane in range(3))
    for label, image in enumerate(COLOUR)
]
BATCHES = {f"data_batch_{n + 1}.bin": b"".join(RECORDS[2 * n : 2 * n + 2]) for n in range(5)}


def read(name):
    return read_dataset(name, ReadOptions())


def md5(content):
    return hashlib.md5(content).hexdigest()


def cifar_archive():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in reversed((BATCHES | {"test_batch.bin": RECORDS[0]}).items()):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    """The first part of the path says how to behave."""

    def do_GET(self):
        _, manner, name = self.path.split("/")
        self.server.asked.append(self.path)
        if manner == "missing":
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"good": content, "cut": content[:100], "wrong": content[::-1]}[manner])

    def log_message(self, *_):
        pass


@pytest.fixture
def files(idx_bytes):
    return {
        IMAGES: gzip.compress(idx_bytes(GREY)),
        LABELS: gzip.compress(idx_bytes(np.arange(10))),
        "cifar-10-binary.tar.gz": cifar_archive(),
    }


@pytest.fixture
def publish(files, monkeypatch, tmp_path):
    """Publish a small set on loopback under a real name; gives the list of requests."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GENBOUND_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.asked = files, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(name, *manners):
        downloads = {file: f"md5:{md5(files[file])}" for file in NAMED_SETS[name].downloads}
        unpacked = [gzip.decompress(files[file]) for file in downloads]
        published = replace(
            NAMED_SETS[name],
            homes=tuple(f"http://127.0.0.1:{server.server_port}/{manner}/" for manner in manners),
            downloads=downloads,
            unpacked_md5=tuple(map(md5, BATCHES.values() if name == "cifar10" else unpacked)),
        )
        monkeypatch.setitem(NAMED_SETS, name, published)
        return server.asked

    yield publish
    server.shutdown()
    server.server_close()


def put(folder, files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path(folder, name).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "X", "last_label", "requests"),
    [
        ("mnist", GREY[..., None], 9, 2),
        ("fashion-mnist", GREY[..., None], "Ankle boot", 2),
        ("cifar10", COLOUR, "truck", 1),
    ],
)
def test_downloaded_once(publish, name, X, last_label, requests):
    asked = publish(name, "good")
    for data in (read(name), read(name)):
        assert np.array_equal(data.X, X)
        assert (data.name, data.y[-1], data.cautions) == (name, last_label, ())
    assert len(asked) == requests


@pytest.mark.parametrize(
    ("manner", "cause"), [("wrong", "does not match"), ("cut", "broken"), ("missing", "404")]
)
def test_a_failed_download_leaves_nothing(publish, cache, manner, cause):
    publish("mnist", manner)
    with pytest.raises(GenboundError, match=f"{IMAGES}.*{cause}.*GENBOUND_DATA"):
        read("mnist")
    assert [path for path in cache.rglob("*") if path.is_file()] == []


def test_mirrors_are_tried_in_turn(publish):
    publish("mnist", "missing", "wrong", "cut", "good")
    assert np.array_equal(read("mnist").X[..., 0], GREY)


def test_a_damaged_cache_is_replaced(publish, cache, files):
    publish("mnist", "good")
    put(cache / "mnist", {IMAGES: files[IMAGES][:50]})
    assert np.array_equal(read("mnist").X[..., 0], GREY)


def test_a_cache_that_cannot_be_written(publish, cache):
    publish("mnist", "good")
    cache.write_text("a file, where a folder should be")
    with pytest.raises(GenboundError, match=r"Cannot download to .*cache.*Errno.*GENBOUND_DATA"):
        read("mnist")


@pytest.mark.parametrize("folder", ["data/mnist", "data/mnist/raw"])
def test_a_local_copy_is_judged_by_its_content(publish, files, folder, idx_bytes):
    asked = publish("mnist", "good")
    put(folder, {name[:-3]: gzip.decompress(files[name]) for name in (IMAGES, LABELS)})
    assert (read("mnist").name, asked) == ("mnist", [])
    put(folder, {LABELS[:-3]: idx_bytes(np.arange(10)[::-1])})
    data = read("mnist")
    assert data.name == "mnist (not the published set)"
    assert data.cautions[0].name == "not_published_set"
    assert LABELS[:-3] in data.cautions[0].message


def test_local_cifar_batches(publish):
    publish("cifar10")
    folder = "data/cifar10/cifar-10-batches-bin"
    put(folder, BATCHES)
    assert np.array_equal(read("cifar10").X, COLOUR)
    put(folder, {"data_batch_3.bin": RECORDS[0][:-1]})
    with pytest.raises(GenboundError, match=r"data_batch_3\.bin.*truncated"):
        read("cifar10")
    Path(folder, "data_batch_2.bin").unlink()
    with pytest.raises(GenboundError, match=r"data_batch_2\.bin.*missing"):
        read("cifar10")


def test_a_truncated_cifar_archive(publish):
    put("data/cifar10", {"cifar-10-binary.tar.gz": cifar_archive()[:9000]})
    with pytest.raises(GenboundError, match=r"binary\.tar\.gz' is truncated"):
        read("cifar10")


def test_pickled_cifar_is_not_loaded(publish):
    put("data/cifar10/cifar-10-batches-py", {"data_batch_1": b"\x80\x02}."})
    with pytest.raises(GenboundError, match=r"binary\.tar\.gz.*Pickled"):
        read("cifar10")


def test_an_image_folder_never_passes_for_the_published_set(publish):
    for number, image in enumerate(COLOUR):
        folder = Path("data/cifar10", "ab"[number % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.jpg")
    data = read("cifar10")
    assert data.name == "cifar10 (not the published set)"
    assert [caution.name for caution in data.cautions] == ["not_published_set"]
    assert read("data/cifar10").name == "cifar10 (image folder)"


def test_a_file_comes_before_the_set_but_a_folder_without_images_does_not(publish):
    publish("mnist", "good")
    Path("mnist").mkdir()
    Path("cifar10").write_text("a,b\n" + "1,x\n2,y\n" * 2)
    assert len(read("mnist")) == 10
    assert read_dataset("cifar10", ReadOptions(target="b")).classes == ("x", "y")


@pytest.mark.parametrize(
    ("name", "first_labels", "mean"),
    [("mnist", [5, 0, 4], 0.1307), ("fashion-mnist", ["Ankle boot"] + 2 * ["T-shirt/top"], 0.2860)],
)
def test_the_real_sets(name, first_labels, mean):
    root = os.environ.get("GENBOUND_DATA")
    if not root or not Path(root, name).is_dir():
        pytest.skip(f"needs {name} under GENBOUND_DATA")
    data = read(name)
    assert (data.name, data.X.shape, list(data.y[:3])) == (name, (60000, 28, 28, 1), first_labels)
    assert data.X.mean() / 255 == pytest.approx(mean, abs=1e-4)
