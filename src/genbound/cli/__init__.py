"""The command line: options in, one API call, and its result printed."""

import sys


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    try:
        # Imported here, so that Ctrl-C during the slow imports shows no traceback.
        from genbound.cli.app import app
    except KeyboardInterrupt:
        sys.exit(130)
    app(prog_name="genbound")
