"""This module stores a certificate, and checks that its figures follow from what is stored.

The manifest is the file certificate.json. It holds the stated figures, and the counts: the losses
and distances from which those figures are worked out.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from safetensors.numpy import load, save

from genbound import migrations
from genbound.certificates.methods import METHODS
from genbound.certificates.methods.method import Method
from genbound.certificates.records import Certification
from genbound.certificates.spec import CertificateManifest
from genbound.certificates.work import Tensors, WorkResult
from genbound.errors import GenboundError
from genbound.execution.files import DamagedFileError, read_file, require, write_file
from genbound.execution.folder import Folder, require_same
from genbound.execution.ownership import sha256

_TOLERANCE = 1e-9
_VERDICTS = ("warnings", "doubts", "withheld", "vacuous")  # keys that follow from the warnings
_REMEDY = "Do not rely on it: restore it from a copy, or repeat the command that made it."


class CertificateFolder(Folder[CertificateManifest]):
    """A certificate's folder holds its manifest, each training's results, and any weights."""

    KIND = "certificate"
    VERSION = 3
    MANIFEST = CertificateManifest
    STORED_FILES = tuple(f"{name}.safetensors" for name in ("posterior", "prior", "draw", "fixed"))

    def migrated(self, stored: Any, version: int) -> object:
        """Return a manifest of the format `version` in today's format, if its method is known."""
        stored = migrations.certificate_manifest(stored, version)
        require(stored["identity"]["design"]["method"] in METHODS, "the method")
        return stored

    @cached_property
    def method(self) -> Method:
        """This instance of the certificate's method works out its bounds."""
        return _method_of(self.manifest)

    def borrow(self, other: Path, keys: Sequence[str]) -> None:
        """Copy the prior's trainings, stored under `keys`, from the folder `other`.

        The two certificates may differ only in settings on which those trainings do not depend.
        """
        source = CertificateFolder(other)
        theirs = source.manifest.identity
        # The prior's trainings do not depend on these two settings, so they may differ.
        unread = {"split": theirs.split, "sigma_threshold": theirs.sigma_threshold}
        require_same(other, theirs, replace(self.manifest.identity, **unread))
        for key in source.store.survey(keys)[0] - self.store.survey(keys)[0]:
            self.store.write(key, source.store.read(key))

    def finish(self, manifest: CertificateManifest, outcome: WorkResult) -> None:
        """Store the weights, and then the manifest with the counts and the figures they give."""
        hashes = {}
        for name, tensors in outcome.tensors.items():
            # safetensors would scramble an array that is not in C order.
            content = save({key: np.array(value, order="C") for key, value in tensors.items()})
            write_file(self.path / f"{name}.safetensors", content)
            hashes[name] = sha256(content)
        counts = msgspec.to_builtins(outcome.counts)
        manifest = replace(manifest, counts=counts, network=outcome.network, hashes=hashes)
        result = _method_of(manifest).conclude(manifest).to_dict()
        self.write_manifest(replace(manifest, result=result))

    def checked(self, *, independent_rows: bool = False) -> tuple[Certification, Tensors]:
        """Return what the finished certificate states, worked out again, and its weights.

        Args:
            independent_rows: whether to state the bounds even if the rows look dependent. If the
                certificate was made with this option, the option stays on.

        Raises:
            DamagedFileError: if a stated figure or hash disagrees with what is stored.
        """
        manifest, tensors = self.manifest, {}
        if manifest.result is None:
            raise GenboundError(
                f"The certificate in {self.path} is unfinished, and states nothing yet. "
                "Repeat the command that began it."
            )
        with self.checking("certificate.json", _REMEDY):
            for name, digest in manifest.hashes.items():
                require(name.isalpha(), "a file's name")
                content = read_file(self.path / f"{name}.safetensors")
                if sha256(content) != digest:
                    raise DamagedFileError(f"{name}.safetensors does not match its hash.")
                tensors[name] = load(content)
            # Compute the counts that follow from the weights again, and then all the figures.
            again = replace(manifest, counts=self.method.recount(manifest, tensors))
            concluded = self.method.conclude(again)
            figures = concluded.to_dict()
            faults = list(_disagreements(manifest.result, figures, "", concluded.withheld))
            faults += _disagreements(manifest.counts, again.counts, "counts.", withheld=False)
        if faults:
            raise DamagedFileError(
                f"The certificate in {self.path} and its stored weights and counts disagree: "
                f"{'; '.join(faults[:5])}. {_REMEDY}"
            )
        if independent_rows:
            manifest = replace(manifest, independent_rows=True)
        return self.method.conclude(manifest), tensors


def _method_of(manifest: CertificateManifest) -> Method:
    """Return the certificate's method, with δ divided for any choice that its rows helped make.

    There are two such choices. For a model that is already fitted, the held-out labels may have
    chosen the loss's scale, which then gets `delta_share` of δ. And some older folders divide δ by
    `search_charge`, for training settings that were tuned on their rows.
    """
    design, scales = manifest.identity.design, round(1 / manifest.identity.loss.delta_share)
    return METHODS[design.method](design, searched=scales * manifest.search_charge)


def _disagreements(stated: Any, again: Any, where: str, withheld: bool) -> Iterator[str]:
    """Yield a sentence for each stated number that differs from the one worked out again.

    `stated` and `again` are matching parts of the JSON, at the path `where`. Text is not compared,
    nor are keys that only `again` has. Warnings are judged anew whenever a folder is opened, so a
    stated bound may now be `withheld`. It is then None in `again`, and is not compared.
    """
    if again is None and withheld:
        return
    if isinstance(stated, list) and isinstance(again, list):
        stated, again = dict(enumerate(stated)), dict(enumerate(again))
    if isinstance(stated, dict) and isinstance(again, dict):
        for key in (key for key in stated if key not in _VERDICTS):
            yield from _disagreements(stated[key], again.get(key), f"{where}{key}.", withheld)
    elif isinstance(stated, int | float) or isinstance(again, int | float):
        numbers = isinstance(stated, int | float) and isinstance(again, int | float)
        if not (numbers and math.isclose(stated, again, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)):
            yield f"{where.rstrip('.')} is stated as {stated}, and comes to {again}"
