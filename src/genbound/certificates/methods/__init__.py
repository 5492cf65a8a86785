"""This package has one module for each certificate method. Importing it loads no PyTorch."""

from genbound.certificates.methods.holdout import Holdout
from genbound.certificates.methods.method import Method
from genbound.certificates.methods.paired import Paired
from genbound.certificates.methods.published import Published
from genbound.certificates.methods.self_certified import SelfCertified
from genbound.errors import GenboundError
from genbound.learners.resolve import is_network

METHODS: dict[str, type[Method]] = {
    each.name: each for each in (Paired, Published, SelfCertified, Holdout)
}


def find_method(name: str | None, loaded: object, *, already_fitted: bool) -> type[Method]:
    """Return the method that has this name.

    With no name, the method is paired for a network that is still to be trained, and holdout for
    any other model. `loaded` is the user's model.
    """
    if name is None:
        return Paired if not already_fitted and is_network(loaded, "the model") else Holdout
    if name not in METHODS:
        raise GenboundError(f"method is {name!r}. Choose {', '.join(METHODS)}.")
    return METHODS[name]
