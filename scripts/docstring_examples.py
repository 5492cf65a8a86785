"""For `make docs`: fence the doctests that stand bare in a docstring, or they render as quotes."""

import re

import griffe


class FenceDoctests(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if text := obj.docstring:
            text.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text.value)
