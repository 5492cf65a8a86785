"""The command line: options in, one API call, and its result printed."""

import sys


def main() -> None:
    try:
        # Imported here, since every worker process imports the script that calls main.
        from genbound.cli.app import app
    except KeyboardInterrupt:
        sys.exit(130)
    app(prog_name="genbound")
