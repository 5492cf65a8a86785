"""The training sets of MNIST, Fashion-MNIST and CIFAR-10: found or downloaded, and checked."""

import hashlib
import os
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import platformdirs

from genbound.cautions import about_data
from genbound.data.dataset import Dataset
from genbound.data.files import COPY_AGAIN, ReadOptions, decompressed, require_memory
from genbound.data.folders import read_folder
from genbound.data.idx import Stored, find_images_file, read_idx_pair
from genbound.data.wording import listing
from genbound.errors import GenboundError

_PATIENCE_SECONDS = 30
_CIFAR = "cifar-10-binary.tar.gz"
_BATCHES = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
_RECORD = 1 + 3 * 32 * 32  # a label, and three planes of pixels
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


def read_named(name: str, options: ReadOptions) -> Dataset:
    options.refuse_table_options("Images", "image_size")
    published = NAMED_SETS[name]
    root = os.environ.get("GENBOUND_DATA")
    if root and (folder := Path(root).expanduser() / name).is_dir():
        stored = _local_copy(folder, published)
        if stored is None:
            return _read_stand_in(folder, name, options)
    else:
        stored = _download(name, published)
    checksums = zip(stored.files, stored.md5, published.unpacked_md5, strict=True)
    changed = [file for file, found, wanted in checksums if found != wanted]
    if changed:
        why = f"the checksum differs from the published one for {listing(changed)}"
        return _marked(stored.dataset(name, options), published, why)
    if published.class_names and options.task != "regression":
        stored = replace(stored, y=np.array(published.class_names, dtype=object)[stored.y])
    dataset = stored.dataset(name, options)
    note = f"The files have the checksums of the published training set of {published.title}."
    return replace(dataset, notes=(*dataset.notes, note))


def _local_copy(folder: Path, published: Published) -> Stored | None:
    if _CIFAR in published.downloads:
        return _find_cifar(folder)
    for home in (folder, folder / "raw"):  # torchvision keeps the files in raw/
        if home.is_dir() and (images := find_images_file(home)):
            return read_idx_pair(images)
    return None


def _download(name: str, published: Published) -> Stored:
    paths = [_fetch(name, *download, published.homes) for download in published.downloads.items()]
    if _CIFAR in published.downloads:
        return _read_cifar_archive(*paths)
    return read_idx_pair(*paths)


def _read_stand_in(folder: Path, name: str, options: ReadOptions) -> Dataset:
    published = NAMED_SETS[name]
    found = read_folder(folder, name, options, texts=False)
    if found is None:
        raise GenboundError(
            f"{str(folder)!r}, under GENBOUND_DATA, does not hold {published.title}. Put "
            f"{' and '.join(published.downloads)} there, or remove the folder to have the set "
            "downloaded. Pickled versions are not loaded, since they can run code."
        )
    why = "the folder under GENBOUND_DATA holds image files, which have no published checksum"
    return _marked(found, published, why)


def _marked(dataset: Dataset, published: Published, why: str) -> Dataset:
    caution = about_data.NotPublishedSet(published.title, why)
    name = f"{dataset.name} (not the published set)"
    return replace(dataset, name=name, cautions=(*dataset.cautions, caution))


def _fetch(set_name: str, file: str, checksum: str, homes: Sequence[str]) -> Path:
    """The cached file. Each home is tried in turn; a file is kept only if its checksum matches."""
    # Imported here since they are slow to load, and seldom needed.
    import pooch  # type: ignore[import-untyped]
    import requests

    cache = platformdirs.user_cache_path("genbound", appauthor=False) / set_name
    downloader = pooch.HTTPDownloader(timeout=_PATIENCE_SECONDS, chunk_size=1 << 16)
    by_hand = f"put the files in a folder {set_name!r} and set GENBOUND_DATA to the folder above it"
    failures = []
    for home in homes:
        try:
            return Path(pooch.retrieve(home + file, checksum, file, cache, downloader=downloader))
        except requests.HTTPError as error:
            why = f"the server answered {getattr(error.response, 'status_code', 'with an error')}"
        except requests.RequestException as error:
            why = f"the connection failed or broke off, {type(error).__name__}"
        except ValueError:
            why = "the file does not have the published checksum"
        except OSError as error:
            raise GenboundError(
                f"Cannot write to the cache {str(cache)!r}: {error.strerror or error}. "
                f"Make room or allow writing there, or {by_hand}."
            ) from error
        failures.append(f"{home + file} ({why})")
    raise GenboundError(
        f"Cannot download {set_name} from {' or '.join(failures)}. Try again, or {by_hand}."
    )


def _find_cifar(folder: Path) -> Stored | None:
    for home in (folder, folder / "cifar-10-batches-bin"):
        if any((home / name).is_file() for name in _BATCHES):
            paths = [home / name for name in _BATCHES if (home / name).is_file()]
            require_memory(sum(path.stat().st_size for path in paths), repr(str(home)), COPY_AGAIN)
            return _from_batches({path.name: path.read_bytes() for path in paths}, home)
    return _read_cifar_archive(folder / _CIFAR) if (folder / _CIFAR).is_file() else None


def _read_cifar_archive(path: Path) -> Stored:
    """The batches are read in memory: nothing is unpacked to disk."""
    batches = {}
    with decompressed(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            if name in _BATCHES and member.isfile() and (file := archive.extractfile(member)):
                require_memory(member.size, f"{name} in {str(path)!r}", COPY_AGAIN)
                batches[name] = file.read()
    return _from_batches(batches, path)


def _from_batches(batches: dict[str, bytes], home: Path) -> Stored:
    for name in _BATCHES:
        if name not in batches:
            raise GenboundError(f"{str(home)!r} lacks {name}. {COPY_AGAIN}")
        content = batches[name]
        if not content or len(content) % _RECORD or max(content[::_RECORD]) > 9:
            raise GenboundError(
                f"{name} in {str(home)!r} is truncated or damaged: it is not a series of "
                f"{_RECORD:,}-byte records with labels from 0 to 9. {COPY_AGAIN}"
            )
    md5 = tuple(hashlib.md5(batches[name], usedforsecurity=False).hexdigest() for name in _BATCHES)
    records = np.frombuffer(b"".join(batches.pop(name) for name in _BATCHES), np.uint8)
    records = records.reshape(-1, _RECORD)
    X = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy()
    return Stored(X, records[:, 0].astype(np.int64), _BATCHES, md5)
