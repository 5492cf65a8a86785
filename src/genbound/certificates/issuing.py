"""Start or resume a certificate's folder, and finish it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from genbound.certificates.folder import CERTIFICATE_FORMAT, write_certificate
from genbound.certificates.job import CertificateJob
from genbound.certificates.predictor import stored_network
from genbound.certificates.procedure import MEASURED, carry_out, discard_stale, prior_keys
from genbound.execution.files import Arrays, make_folder
from genbound.execution.folder import identity_hash, locked, remove_partial_files, require_same
from genbound.execution.store import Store
from genbound.execution.tasks import Executor, Observer


@contextmanager
def issue(
    folder: Path,
    manifest: dict[str, Any],
    job: CertificateJob,
    executor: Executor,
    observer: Observer,
    *,
    prior_from: Path | None,
) -> Iterator[None]:
    """Write the certificate, and keep the folder locked for the block."""
    identity = manifest["identity"]
    _resumes(folder, identity)  # first, so that a refusal does not even touch the lock
    with locked(folder):
        store = _store(folder, identity)
        remove_partial_files(folder, store.folder)
        if not _resumes(folder, identity):
            CERTIFICATE_FORMAT.write(folder, manifest)
        make_folder(store.folder)
        discard_stale(job, store)
        if prior_from is not None:
            theirs = CERTIFICATE_FORMAT.read(prior_from).get("identity", {})
            require_same(prior_from, theirs, identity | {"split": theirs.get("split")})
            source, keys = _store(prior_from, theirs), prior_keys(job)
            for key in source.survey(keys)[0] - store.survey(keys)[0]:
                store.write(key, source.read(key))
        outcome = carry_out(job, store, executor, observer)
        subject = replace(job.subject, dense=()) if outcome.real_draws else job.subject
        network, files = stored_network(subject, job.dataset.X, outcome.weights)
        write_certificate(folder, manifest | {"counts": outcome.counts, "network": network}, files)
        yield


def _store(folder: Path, identity: dict[str, Any]) -> Store:
    return Store(folder / "trainings", identity_hash(identity), _require_fields)


def _require_fields(key: str, result: Arrays) -> None:
    needed = {"measure": MEASURED, "draw": ("draw", "train_loss")}
    if not result.keys() >= set(needed.get(key.partition("-")[0], ("weights",))):
        raise ValueError("it lacks an array")


def _resumes(folder: Path, identity: dict[str, Any]) -> bool:
    if not CERTIFICATE_FORMAT.holds(folder):
        CERTIFICATE_FORMAT.require_unused(folder)
        return False
    earlier = CERTIFICATE_FORMAT.read(folder)
    if "result" not in earlier and _store(folder, identity).is_empty():
        return False
    require_same(folder, earlier.get("identity", {}), identity)
    return True
