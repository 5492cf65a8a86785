"""Download a published file once, check it, and keep it in the user's cache."""

from collections.abc import Sequence
from pathlib import Path

import platformdirs

from genbound.errors import GenboundError

_PATIENCE_SECONDS = 30


def fetch(set_name: str, file: str, checksum: str, homes: Sequence[str]) -> Path:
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
