"""List every kind of warning, so that stored warnings can be read back."""

from typing import TYPE_CHECKING, Union

from genbound.cautions import (
    Caution,
    WrittenCaution,
    about_audit,
    about_data,
    about_learner,
    about_rows,
    about_run,
)

# Each class that has a message, by the name under which it is stored.
KINDS: dict[object, type[Caution]] = {
    kind.__struct_config__.tag: kind
    for module in (about_audit, about_data, about_learner, about_rows, about_run)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Caution) and kind.text
}

# The type of a manifest's warnings. msgspec needs the union, to pick the class that a record names.
if TYPE_CHECKING:
    StoredCaution = Caution
else:
    StoredCaution = Union[WrittenCaution, *KINDS.values()]
