"""Check for the optional libraries, which only an extra such as `genbound[torch]` installs."""

from importlib.util import find_spec

from genbound.errors import GenboundError


class MissingLibraryError(GenboundError, ImportError):
    """This error says that an optional library is not installed.

    It is an ImportError too, for code that does without a feature that cannot be imported.
    """


def require(library: str, extra: str, what: str) -> None:
    """Raise an error that says what to install, if a library is missing. Nothing is imported.

    Args:
        library: the name by which the library is imported.
        extra: the extra of genbound that installs the library.
        what: the feature that needs the library, as the subject of a sentence.
    """
    if find_spec(library) is None:
        raise MissingLibraryError(
            f'{what} needs {library}. Install it with: pip install ".[{extra}]"'
        )
