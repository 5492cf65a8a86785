"""load: open what was stored."""

from genbound.api.run import Destination, PathLike, Run


def load(path: PathLike) -> Run:
    """Open a run folder. No code from it is run."""
    return Run(Destination(path))
