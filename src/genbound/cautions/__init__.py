"""Define warnings as typed records. They are called cautions, since Python has its own `Warning`.

Each kind is a small class in one of the `about_` modules. Its fields hold what was found, and its
class attributes say what follows from that, so no code needs to read a sentence or to list names.

Manifests store a caution as its class's name, in snake case, and its fields. To rename either of
those changes the stored format.
"""

import re
from enum import StrEnum
from typing import Any

from msgspec import Struct


class Effect(StrEnum):
    """An effect says what a warning means for the figures. All but NONE withhold the guarantee.

    Attributes:
        NONE: the warning is a remark, and the guarantee holds for the work as it ran.
        WITHHOLDS: the cause could make the guarantee false.
        DEPENDENT_ROWS: the warning is a sign that rows depend on each other. No test can be sure
            of that, so the user may overrule the sign.
        FALSE_LOSSES: the held-out losses are themselves too good, so no comparison gets a verdict.
    """

    NONE = "none"
    WITHHOLDS = "withholds"
    DEPENDENT_ROWS = "dependent_rows"
    FALSE_LOSSES = "false_losses"


def _snake_case(class_name: str) -> str:
    """Return a name such as `TimeOrder` as `time_order`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


class Caution(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=_snake_case):
    """A caution warns that the figures were computed, but may mislead.

    Only `excused` is a field of each record. The other attributes belong to the kind of warning.

    Attributes:
        excused: whether a sign of dependent rows was overruled, or is too slight to matter.
        text: the template of the message, in which `self` is the record. Line breaks are spaces.
        effect: what this kind of warning means for the figures.
        may_quote_row: whether the message may show something of a single row.
        gist: what a shared page says in place of such a message.
    """

    excused: bool = False

    text = ""
    effect = Effect.NONE
    may_quote_row = True
    gist = ""

    @property
    def name(self) -> str:
        """The manual lists the warning under this name. Names are stable, and messages are not."""
        return _snake_case(type(self).__name__)

    @property
    def message(self) -> str:
        """The message gives the cause, and then the remedy."""
        return " ".join(self.text.split()).format(self=self)

    @property
    def doubts_guarantee(self) -> bool:
        """This is true if the warning withholds every guarantee."""
        return self.effect is not Effect.NONE and not self.excused

    @property
    def copied_share(self) -> float | None:
        """This share of the rows are copies. It is None unless the warning is about copies."""
        return None

    def reworded(self, message: str) -> "WrittenCaution":
        """Return the same warning with another message, and without the fields of its kind."""
        return WrittenCaution(
            self.name, message, self.effect, self.copied_share, excused=self.excused
        )

    def shareable(self) -> "Caution":
        """Return the warning in a form that shows nothing of any single row."""
        if not self.may_quote_row:
            return self
        omission = "The details are left out, as they may quote a row."
        return self.reworded(f"{self.gist} {omission}".lstrip())

    def to_dict(self) -> dict[str, Any]:
        """Return the warning as a result's JSON has it."""
        keys = ("name", "message", "doubts_guarantee", "copied_share")
        return {key: getattr(self, key) for key in keys}


class ShareableCaution(Caution, frozen=True):
    """A kind derives from this class if its fields never hold anything of a single row."""

    may_quote_row = False


class WrittenCaution(Caution, frozen=True):
    """A written caution carries a finished message, and has the attributes of its kind as fields.

    Such a record comes from `reworded`, or from a folder that stored its warnings as sentences.
    """

    name: str
    message: str
    effect: Effect = Effect.NONE
    copied_share: float | None = None
    may_quote_row: bool = True
    gist: str = ""
