"""Open a stored run or certificate."""

from typing import Any

from genbound.api.certificate import Certificate
from genbound.api.result import Destination, PathLike
from genbound.api.run import Run
from genbound.certificates.folder import CertificateFolder
from genbound.errors import GenboundError
from genbound.runs.folder import run_folders_in


def load(path: PathLike, *, model: Any = None, independent_rows: bool = False) -> Run | Certificate:
    """Open a run or a certificate. No code from the folder is run.

    Args:
        path: the folder that was named with `out`.
        model: to predict with a certificate of your own network, what was given to `certify`.
        independent_rows: for a certificate, overrule the signs of dependent rows. A run takes this
            in `summary`.

    Examples:
        >>> import genbound
        >>> run = genbound.measure("knn", "wine", splits=2, jobs=1, progress=False)
        >>> genbound.load(run.path).summary().gap == run.summary().gap
        True
    """
    destination = Destination(path)
    if CertificateFolder(destination.path).exists():
        certificate = Certificate(destination, model, independent_rows=independent_rows)
        destination.warn(certificate.warnings)
        return certificate
    if runs := run_folders_in(destination.path):
        raise GenboundError(f"{path} is a sweep. Load one of its runs, such as {runs[0]}.")
    if independent_rows:
        raise GenboundError(f"{path} is a run. Give independent_rows=True to its summary().")
    return Run(destination)
