"""Find or download the training sets of MNIST, Fashion-MNIST and CIFAR-10, and check them.

A local copy that differs from the published set is still read, but gets a warning and another name.
"""

import hashlib
import os
import tarfile
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import platformdirs

from genbound.cautions import about_data
from genbound.data.dataset import Dataset
from genbound.data.files import COPY_AGAIN, ReadOptions, decompressed, require_memory
from genbound.data.folders import read_folder
from genbound.data.idx import ImageArrays, find_images_file, read_idx_pair
from genbound.data.wording import listing
from genbound.errors import GenboundError

_TIMEOUT_SECONDS = 30
_CIFAR = "cifar-10-binary.tar.gz"
_BATCHES = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
_RECORD_BYTES = 1 + 3 * 32 * 32  # a label, and three planes of pixels
_IMAGES, _LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


@dataclass(frozen=True)
class PublishedSet:
    """This says where a published training set is found, and which checksums its files have.

    Attributes:
        title: the set's name in messages.
        homes: the addresses from which the files can be downloaded, which are tried in turn.
        downloads: the checksum of each file as it is served, by the file's name.
        unpacked_md5: the checksums by which any copy is judged. They are of the unpacked files,
            since packing a file again changes its checksum.
        class_names: the names of the labels 0, 1, …, or nothing if the numbers are the names.
    """

    title: str
    homes: tuple[str, ...]
    downloads: dict[str, str]
    unpacked_md5: tuple[str, ...]
    class_names: tuple[str, ...] = ()


NAMED_SETS = {
    "cifar10": PublishedSet(
        "CIFAR-10",
        ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/"),
        {_CIFAR: "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
        (
            "5dd7e06a14cb22eb9f671a540d1b7c25",
            "5ea93a67294ea407fff1d09f752e9692",
            "942cd6a4bcdd0dd3c604fbe906cb4421",
            "ae636b3ba5c66a11e91e8cb52e771fcb",
            "53f37980c15c3d472c316c40844f3f0d",
        ),
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    ),
    "fashion-mnist": PublishedSet(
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
    "mnist": PublishedSet(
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


def read_named(name: str, options: ReadOptions) -> Dataset:
    """Return one of the `NAMED_SETS`, from its folder under GENBOUND_DATA or from the cache.

    A set that is not under GENBOUND_DATA is downloaded to the cache. A copy without the published
    checksums is read too, but gets a warning and another name.
    """
    options.refuse_table_options("Images", "image_size")
    published = NAMED_SETS[name]
    root = os.environ.get("GENBOUND_DATA")
    if root and Path(root, name).expanduser().is_dir():
        folder = Path(root, name).expanduser()
    else:
        folder = platformdirs.user_cache_path("genbound", appauthor=False) / name
        for file in published.downloads:
            _download(folder / file, published)
    images = _find_cifar(folder) if _CIFAR in published.downloads else _find_idx(folder)
    # The set's own binary files are absent, but the folder may hold images by class.
    if images is None:
        dataset = read_folder(folder, name, options, texts=False)
        reason = "its folder under GENBOUND_DATA holds image files, which have no checksum"
    else:
        checksums = zip(images.md5.items(), published.unpacked_md5, strict=True)
        changed = [file for (file, actual), wanted in checksums if actual != wanted]
        if not changed:
            return _verified_dataset(images, name, options)
        dataset = images.to_dataset(name, options)
        reason = f"the checksum differs from the published one for {listing(changed)}"
    if dataset is None:
        raise GenboundError(
            f"{str(folder)!r}, under GENBOUND_DATA, does not hold {published.title}. Put "
            f"{' and '.join(published.downloads)} there, or remove the folder to have the set "
            "downloaded. Pickled versions are not loaded, since they can run code."
        )
    cautions = (*dataset.cautions, about_data.NotPublishedSet(published.title, reason))
    return replace(dataset, name=f"{name} (not the published set)", cautions=cautions)


def _verified_dataset(images: ImageArrays, name: str, options: ReadOptions) -> Dataset:
    """Return the Dataset of images whose checksums were right, with names for its classes."""
    published = NAMED_SETS[name]
    if published.class_names and options.task != "regression":
        images = replace(images, y=np.array(published.class_names, dtype=object)[images.y])
    dataset = images.to_dataset(name, options)
    note = f"The files have the checksums of the published training set of {published.title}."
    return replace(dataset, notes=(*dataset.notes, note))


def _find_idx(folder: Path) -> ImageArrays | None:
    """Return the images of the IDX files in a set's folder, or None if there are no such files."""
    path = find_images_file(folder) or find_images_file(folder / "raw")  # as torchvision saves it
    return None if path is None else read_idx_pair(path)


def _download(path: Path, published: PublishedSet) -> None:
    """Download one of a set's files to this path in the cache, unless it is there, intact.

    A downloaded file is kept only if it has the published checksum.
    """
    import pooch  # type: ignore[import-untyped]  # slow to import, and seldom needed

    cache, checksum = path.parent, published.downloads[path.name]
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS, chunk_size=1 << 16)
    failures = []
    for url in (home + path.name for home in published.homes):
        try:
            pooch.retrieve(url, checksum, path.name, cache, downloader=downloader)
            return
        except (OSError, ValueError) as error:  # a wrong checksum is a ValueError
            failures.append(f"{url} ({error!s:.200})")
    raise GenboundError(
        f"Cannot download to {str(cache)!r} from {' or '.join(failures)}. Try again, or put the "
        f"files in a folder {cache.name!r} and set GENBOUND_DATA to its parent."
    )


def _find_cifar(folder: Path) -> ImageArrays | None:
    """Return the images of CIFAR-10's batch files or archive in a folder, or None without them."""
    for home in (folder, folder / "cifar-10-batches-bin"):
        paths = [home / name for name in _BATCHES if (home / name).is_file()]
        if paths:
            require_memory(sum(path.stat().st_size for path in paths), repr(str(home)), COPY_AGAIN)
            return _from_batches({path.name: path.read_bytes() for path in paths}, home)
    return _read_cifar_archive(folder / _CIFAR) if (folder / _CIFAR).is_file() else None


def _read_cifar_archive(path: Path) -> ImageArrays:
    """Return the training images in CIFAR-10's archive. Nothing is unpacked to disk."""
    batches = {}
    with decompressed(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            file = archive.extractfile(member) if name in _BATCHES and member.isfile() else None
            if file is not None:
                require_memory(member.size, f"{name} in {str(path)!r}", COPY_AGAIN)
                batches[name] = file.read()
    return _from_batches(batches, path)


def _from_batches(batches: dict[str, bytes], home: Path) -> ImageArrays:
    """Return the images of CIFAR-10's five batches, given by name. `home` is for messages."""
    md5 = {}
    for name in _BATCHES:
        content = batches.get(name)
        # Each record starts with a label from 0 to 9.
        if not content or len(content) % _RECORD_BYTES or max(content[::_RECORD_BYTES]) > 9:
            raise GenboundError(
                f"{name} in {str(home)!r} is missing, truncated or damaged. {COPY_AGAIN}"
            )
        md5[name] = hashlib.md5(content, usedforsecurity=False).hexdigest()
    records = np.frombuffer(b"".join(batches.pop(name) for name in _BATCHES), np.uint8)
    records = records.reshape(-1, _RECORD_BYTES)
    X = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
    return ImageArrays(X, records[:, 0].astype(np.int64), md5)
