"""An experiment's outcome, small enough to keep in a repository."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from genbound.errors import Caution

Values = dict[str, dict[str, float | None]]  # a figure's name -> its mean and std


@dataclass(frozen=True)
class Point:
    series: str
    x: float | str
    ours: Values
    repeats: int  # supersamples, or splits of a certificate
    published: Values = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    experiment: str
    title: str
    source: str
    axis: str
    scale: str  # as asked for; `reduced` says whether it was kept
    reduced: list[str]
    selection: str  # the part of the experiment that was picked, if not all
    command: str
    hardware: str
    core_seconds: float
    points: list[Point]
    choices: list[str]  # ours, where the paper says nothing or its code does otherwise
    guarantees: dict[str, float]  # by a figure's name, its δ. Every other figure is an estimate
    warnings: list[Caution]

    @property
    def scale_note(self) -> str:
        part = f" Only {self.selection}." if self.selection else ""
        part += f" Our own choices: {'; '.join(self.choices)}." * bool(self.choices)
        if not self.reduced:
            return f"The paper's protocol.{part}"
        return f"REDUCED, not the paper's protocol: {'; '.join(self.reduced)}.{part}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Outcome":
        points = [Point(**point) for point in stored["points"]]
        warnings = [Caution(**warning) for warning in stored["warnings"]]
        return replace(cls(**stored), points=points, warnings=warnings)
