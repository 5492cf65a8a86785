"""Time the same work with this version of genbound and with version 0.1, each in a new process.

Version 0.1 is taken from the repository's history. `python -m benchmarks.release wine` runs one
comparison alone.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Ratio, timed

RELEASE = "264a112"
ROOT = Path(__file__).parents[1]


class Version:
    """Runs Python with the genbound in one source folder."""

    def __init__(self, source: Path) -> None:
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source), str(ROOT)])}

    def python(self, *arguments: object) -> str:
        """Run Python with these arguments in an empty folder, and return what it printed."""
        with tempfile.TemporaryDirectory() as folder:
            return subprocess.check_output(
                [sys.executable, *map(str, arguments)],
                cwd=folder,
                env=self._environment,
                text=True,
                stderr=subprocess.DEVNULL,
            )

    def call(self, module: str, function: str) -> float:
        """Call a benchmark's function without arguments, and return the number that it gives."""
        code = f"from benchmarks.{module} import {function}; print({function}())"
        return float(json.loads(self.python("-c", code).splitlines()[-1]))


def _faster(name: str, ours: float, theirs: float, target: int, unit: str = "s") -> Ratio:
    detail = f"{ours:.1f} {unit} against {theirs:.1f} {unit}"
    return Ratio(f"{name}, speed over version 0.1's", theirs / ours, f"≥ {target}", detail)


def analysis(new: Version, old: Version) -> Ratio:
    """Compare the analysis of 150 stored trainings of 200,000 rows."""
    seconds = (version.call("scale", "analysis_seconds") for version in (new, old))
    return _faster("the analysis of 150 trainings of 200,000 rows", *seconds, target=2)


def million(new: Version, old: Version) -> Ratio:
    """Compare the default run on a million rows, with a cheap learner."""
    seconds = (version.call("scale", "million_seconds") for version in (new, old))
    return _faster("the default run on a million rows", *seconds, target=8)


def wine(new: Version, old: Version) -> Ratio:
    """Compare a small command from start to end, as the best of four turns."""

    def seconds(version: Version) -> float:
        return timed(
            lambda: version.python("-m", "genbound", "measure", "wine", "--learner", "knn")
        )

    turns = [(seconds(new), seconds(old)) for _ in range(4)]
    ours, theirs = map(min, zip(*turns, strict=True))
    return _faster("genbound measure wine --learner knn", ours, theirs, target=2)


def dask(new: Version, old: Version) -> Ratio:
    """Compare the time that 64 Dask workers add to each training."""
    added = (version.call("cluster", "added_milliseconds") for version in (new, old))
    return _faster("scheduling a training on 64 Dask workers", *added, target=3, unit="ms")


COMPARISONS: dict[str, Callable[[Version, Version], Ratio]] = {
    each.__name__: each for each in (wine, analysis, million, dask)
}


def run(*names: str) -> Iterator[Ratio]:
    """Yield the named comparisons, or all of them."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(fileobj=io.BytesIO(archive)) as files,
    ):
        files.extractall(folder, filter="data")
        new, old = Version(ROOT / "src"), Version(Path(folder, "src"))
        for name in names or COMPARISONS:
            yield COMPARISONS[name](new, old)


if __name__ == "__main__":
    for ratio in run(*sys.argv[1:]):
        print(ratio, flush=True)
