"""Turn the command line into one call of the Python API, and print the result.

Each command is a function that returns an `Output`. `options` declares the shared flags, `command`
prints an output or an error and chooses the exit status, and `app` gathers the commands.
"""


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    from genbound.cli.app import app  # The commands import this package.

    app(prog_name="genbound")
