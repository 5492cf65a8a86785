"""The training sets of MNIST, Fashion-MNIST and CIFAR-10."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from genbound.data.dataset import Dataset, TaskKind
from genbound.data.images import cifar, idx
from genbound.data.images.download import fetch
from genbound.data.images.folder import read_folder
from genbound.data.images.listing import list_images
from genbound.data.images.stored import Stored
from genbound.data.wording import listing
from genbound.errors import Caution, GenboundError

_IMAGES, _LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


@dataclass(frozen=True)
class Published:
    title: str
    homes: tuple[str, ...]
    downloads: dict[str, str]  # each file's checksum as it is served
    # Local copies are judged unpacked, since packing a file again changes its checksum.
    unpacked_md5: tuple[str, ...]
    class_names: tuple[str, ...] = ()


NAMED_SETS = {
    "cifar10": Published(
        "CIFAR-10",
        ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/"),
        {cifar.ARCHIVE: "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        (
            "5dd7e06a14cb22eb9f671a540d1b7c25",
            "5ea93a67294ea407fff1d09f752e9692",
            "942cd6a4bcdd0dd3c604fbe906cb4421",
            "ae636b3ba5c66a11e91e8cb52e771fcb",
            "53f37980c15c3d472c316c40844f3f0d",
        ),
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    ),
    "fashion-mnist": Published(
        "Fashion-MNIST",
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        {
            _IMAGES: "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            _LABELS: "md5:25c81989df183df01b3e8a0aad5dffbe",
        },
        ("f4a8712d7a061bf5bd6d2ca38dc4d50a", "9018921c3c673c538a1fc5bad174d6f9"),
        (
            *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
            *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
        ),
    ),
    "mnist": Published(
        "MNIST",
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "http://yann.lecun.com/exdb/mnist/",
        ),
        {
            _IMAGES: "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            _LABELS: "md5:d53e105ee54ea40749a09fcbcd1e9432",
        },
        ("6bbc9ace898e44ae57da46a324031adb", "a25bea736e30d166cdddb491f175f624"),
    ),
}


def read_named(name: str, task: TaskKind | None, side: int | None) -> Dataset:
    published = NAMED_SETS[name]
    root = os.environ.get("GENBOUND_DATA")
    if root and (folder := Path(root).expanduser() / name).is_dir():
        stored = _local_copy(folder, published)
        if stored is None:
            return _read_stand_in(folder, name, task, side)
    else:
        stored = _download(name, published)
    checksums = zip(stored.files, stored.md5, published.unpacked_md5, strict=True)
    changed = [file for file, found, wanted in checksums if found != wanted]
    if changed:
        why = f"the checksum differs from the published one for {listing(changed)}"
        return _marked(stored.dataset(name, task, side), published, why)
    if published.class_names and task != "regression":
        stored = replace(stored, y=np.array(published.class_names, dtype=object)[stored.y])
    dataset = stored.dataset(name, task, side)
    note = f"The files have the checksums of the published training set of {published.title}."
    return replace(dataset, notes=(*dataset.notes, note))


def _local_copy(folder: Path, published: Published) -> Stored | None:
    if cifar.ARCHIVE in published.downloads:
        return cifar.find_cifar(folder)
    for home in (folder, folder / "raw"):  # torchvision keeps the files in raw/
        if home.is_dir() and (images := idx.find_images_file(home)):
            return idx.read_idx_pair(images)
    return None


def _download(name: str, published: Published) -> Stored:
    paths = [fetch(name, *download, published.homes) for download in published.downloads.items()]
    if cifar.ARCHIVE in published.downloads:
        return cifar.read_archive(*paths)
    return idx.read_idx_pair(*paths)


def _read_stand_in(folder: Path, name: str, task: TaskKind | None, side: int | None) -> Dataset:
    published = NAMED_SETS[name]
    found = list_images(folder)
    if found is None:
        raise GenboundError(
            f"{str(folder)!r}, under GENBOUND_DATA, does not hold {published.title}. Put "
            f"{' and '.join(published.downloads)} there, or remove the folder to have the set "
            "downloaded. Pickled versions are not loaded, since they can run code."
        )
    why = "the folder under GENBOUND_DATA holds image files, which have no published checksum"
    return _marked(read_folder(found, name, task, side), published, why)


def _marked(dataset: Dataset, published: Published, why: str) -> Dataset:
    caution = Caution(
        "not_published_set",
        f"This is not the published training set of {published.title}: {why}. "
        f"Do not report the results as results on {published.title}.",
    )
    name = f"{dataset.name} (not the published set)"
    return replace(dataset, name=name, cautions=(*dataset.cautions, caution))
