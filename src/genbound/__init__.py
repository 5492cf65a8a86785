"""Measure how well a learning algorithm generalizes, and what its models memorize.

`audit` reports on one fitted model, and `measure` on a learner, which it retrains on random halves
of the data. `certify` bounds the risk of one model, and `load` opens any stored result.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from genbound.errors import GenboundError, GenboundWarning

if TYPE_CHECKING:
    from genbound import bounds
    from genbound.api.auditing import audit
    from genbound.api.certificate import Certificate
    from genbound.api.certifying import certify
    from genbound.api.loading import load
    from genbound.api.measuring import export_plan, import_predictions, measure, sweep
    from genbound.api.run import Run, Summary, compare

__all__ = [
    "Certificate",
    "GenboundError",
    "GenboundWarning",
    "Run",
    "Summary",
    "audit",
    "bounds",
    "certify",
    "compare",
    "export_plan",
    "import_predictions",
    "load",
    "measure",
    "sweep",
]

# The modules of genbound.api are imported on first use, so that --help and workers start quickly.
_NAMES_BY_MODULE = {
    "auditing": ("audit",),
    "certificate": ("Certificate",),
    "certifying": ("certify",),
    "loading": ("load",),
    "measuring": ("export_plan", "import_predictions", "measure", "sweep"),
    "run": ("Run", "Summary", "compare"),
}


def __getattr__(name: str) -> Any:
    """Import a public name from its module, when the name is first used."""
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"genbound.api.{module}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("genbound")
    if name in ("bounds", "learners"):
        return import_module(f"genbound.{name}")
    raise AttributeError(f"module 'genbound' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Return the public names, including those that are not imported yet."""
    return [*__all__, "__version__"]
