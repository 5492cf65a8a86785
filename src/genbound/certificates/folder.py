"""The certificate folder, and the check that its figures follow from its weights and counts."""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from genbound.certificates import gaussians
from genbound.certificates.records import Certification
from genbound.certificates.statement import certification
from genbound.errors import GenboundError
from genbound.execution.files import Arrays, DamagedFileError, read_file, write_file
from genbound.execution.folder import Format

CERTIFICATE_FORMAT = Format("certificate", 1)
_TOLERANCE = 1e-9


def write_certificate(folder: Path, manifest: dict[str, Any], files: dict[str, Arrays]) -> None:
    """`files` are posterior, prior, draw and fixed: each a tensor for every name."""
    hashes = {}
    for name, tensors in files.items():
        # safetensors would scramble an array that is not in C order.
        content = save({key: np.array(value, order="C") for key, value in tensors.items()})
        write_file(folder / f"{name}.safetensors", content)
        hashes[name] = hashlib.sha256(content).hexdigest()
    complete = manifest | {"hashes": hashes}
    CERTIFICATE_FORMAT.write(folder, {"result": certification(complete).to_dict()} | complete)


class CertificateFolder:
    """A finished certificate, recomputed as it is read. Reading it runs no code from it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = CERTIFICATE_FORMAT.read(path)
        if "result" not in self.manifest:
            raise GenboundError(
                f"The certificate in {path} is unfinished, and states nothing yet. "
                "Repeat the command that began it."
            )
        self.tensors: dict[str, Arrays] = {}
        try:
            faults = [*self._read_tensors(), *self._recompute()]
        except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise DamagedFileError(
                f"The certificate in {path} is damaged ({type(error).__name__}: {error}). Do not "
                "rely on it: restore it from a copy, or repeat the command that made it."
            ) from error
        if faults:
            raise DamagedFileError(
                f"The certificate in {path} and its stored weights and counts disagree: "
                f"{'; '.join(faults[:5])}. Do not rely on it: restore it from a copy, or repeat "
                "the command that made it."
            )
        self.record: Certification = certification(self.manifest)

    def vector(self, name: str) -> gaussians.Vector:
        """The posterior's mean, the prior's, or the draw, in the network's order of weights."""
        tensors = self.tensors[name]
        return np.concatenate([tensors[key].ravel() for key in self.manifest["network"]["weights"]])

    def _read_tensors(self) -> Iterator[str]:
        for name in ("posterior", "prior", "draw", "fixed"):
            path = self.path / f"{name}.safetensors"
            content = read_file(path)
            if hashlib.sha256(content).hexdigest() != self.manifest["hashes"][name]:
                yield f"{path.name} does not match its hash"
            try:
                self.tensors[name] = load(content)
            except SafetensorError as error:
                raise DamagedFileError(f"{path.name} is truncated or damaged") from error

    def _recompute(self) -> Iterator[str]:
        stated, counts = self.manifest["result"], self.manifest["counts"]
        posterior, prior, draw = map(self.vector, ("posterior", "prior", "draw"))
        distance = gaussians.squared_distance(posterior, prior)
        checkpoints = [
            each | {"squared_distance": distance} if each["epoch"] == stated["epoch"] else each
            for each in counts["checkpoints"]
        ]
        ratio = gaussians.log_density_ratio(
            draw, posterior, stated["sigma"], prior, stated["prior_sigma"]
        )
        from_weights = counts | {
            "design": counts["design"] | {"parameters": len(posterior)},
            "checkpoints": checkpoints,
            "draw": counts["draw"] | {"log_ratio": ratio},
        }
        again = [
            certification(self.manifest | {"counts": from_weights}, as_counted=each).to_dict()
            for each in (False, True)
        ]
        yield from min((list(_disagreements(stated, each, "")) for each in again), key=len)
        yield from _disagreements(counts, from_weights, "counts.")


def _disagreements(stated: Any, again: Any, where: str) -> Iterator[str]:
    """Figures only: a later release may word things differently, and add keys."""
    if isinstance(stated, list) and isinstance(again, list):
        stated, again = dict(enumerate(stated)), dict(enumerate(again))
    if isinstance(stated, dict) and isinstance(again, dict):
        for key in stated:
            yield from _disagreements(stated[key], again.get(key), f"{where}{key}.")
    elif isinstance(stated, int | float) or isinstance(again, int | float):
        numbers = isinstance(stated, int | float) and isinstance(again, int | float)
        if not (numbers and math.isclose(stated, again, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)):
            yield f"{where.rstrip('.')} is stated as {stated}, and comes to {again}"
