"""The libraries that only an extra installs."""

from importlib.util import find_spec

from genbound.errors import GenboundError


class MissingLibraryError(GenboundError, ImportError):
    """An ImportError too, for code that does without a feature if it cannot be imported."""


def require(library: str, extra: str, what: str) -> None:
    """Say what to install, without the time that an import would take."""
    if find_spec(library) is None:
        raise MissingLibraryError(
            f'{what} needs {library}. Install it with: pip install ".[{extra}]"'
        )
