"""An extension for `make docs`, which shows the examples in docstrings as code."""

import re

import griffe


class FenceDoctests(griffe.Extension):
    """Put a code fence around each doctest, since Markdown would read its `>>>` as a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Rewrite the docstring of an object that griffe has just read."""
        docstring = obj.docstring
        if docstring:
            docstring.value = re.sub(
                r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", docstring.value
            )
