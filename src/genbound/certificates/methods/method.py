"""What a certificate method provides, and what all of their statements have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import msgspec
from numpy.typing import NDArray

from genbound.analysis.guarantee import confidence, rounded_up
from genbound.analysis.withholding import (
    doubt_names,
    independence_remark,
    judged,
    withheld_statement,
)
from genbound.capacity import Needs
from genbound.cautions import Caution
from genbound.certificates.records import Certification, LedgerLine
from genbound.certificates.spec import CertificateSpec, Design, Identity, Json, Manifest
from genbound.data import mnist
from genbound.data.dataset import Dataset, Features
from genbound.execution.files import Arrays, Store
from genbound.execution.ownership import Protection
from genbound.execution.tasks import Executor, Observer
from genbound.learners.protocol import Model
from genbound.learners.resolve import Resolved
from genbound.runs.losses import GivenLoss

if TYPE_CHECKING:
    from torch import nn

Tensors = dict[str, Arrays]  # for each file, a tensor for each name


@dataclass(frozen=True)
class Request:
    spec: CertificateSpec
    model: Any  # as the user gave it, loaded from its file if it has one
    dataset: Dataset
    loss: GivenLoss
    resolve: Callable[..., Resolved]  # takes `epochs` and `checkpoints`
    identity: Callable[..., Identity]  # takes the fields that depend on the method
    text_as_categories: bool
    preprocessing: Sequence[Callable[[Features], Features]]  # that made `dataset` of the user's
    protection: Protection


@dataclass(frozen=True)
class Outcome:
    counts: msgspec.Struct
    network: msgspec.Struct | None = None
    tensors: Tensors = field(default_factory=dict)
    model: Callable[[], Model] | None = None  # gives a model that the folder cannot hold


@dataclass(frozen=True)
class Work:
    """A request that has passed its method's checks. Nothing has been trained or written."""

    identity: Identity
    resolved: Resolved
    needs: Callable[[int], Needs]  # given how many tasks are finished
    carry_out: Callable[[Store, Executor, Observer], Outcome]
    prior_keys: Sequence[str] = ()  # of the results that serve any split
    default_recipe: bool = False  # whether genbound chose how the network trains


class Predictor(Protocol):
    def predict(
        self, X: Features, *, single_draw: bool = False, seed: int | None = None
    ) -> NDArray[Any]: ...

    def network(self) -> "nn.Module": ...


@dataclass(frozen=True)
class Method(ABC):
    """`prepare` makes a certificate. An instance does the accounting for one."""

    design: Design
    searched: int = 1  # among how many recipes or losses these very rows helped to choose

    name: ClassVar[str]
    about: ClassVar[str]  # a paragraph for the page
    kind: ClassVar[str] = "guarantee"
    takes: ClassVar[tuple[str, ...]]  # of the options that are not for every method

    @classmethod
    @abstractmethod
    def prepare(cls, request: Request) -> Work: ...

    @abstractmethod
    def ledger(self) -> list[LedgerLine]: ...

    @abstractmethod
    def conclude(self, manifest: Manifest) -> Certification:
        """Work every figure out from the manifest's counts."""

    @abstractmethod
    def arguments(self, identity: Identity) -> Json:
        """Its own arguments in the call of `certify` that has this identity."""

    @abstractmethod
    def predictor(self, manifest: Manifest, tensors: Tensors, model: Any) -> Predictor: ...

    def recount(self, manifest: Manifest, tensors: Tensors) -> Json | None:
        """The counts, with those worked out again that follow from the stored tensors."""
        return manifest.counts

    def check_result(self, key: str, result: Arrays) -> None:  # noqa: B027
        """Raise ValueError for a task's result that cannot belong to its key."""

    @classmethod
    def search_behind(cls, identity: Identity) -> int:
        """Return among how many choices the certified rows themselves helped to pick one."""
        return 1

    def warnings(
        self, manifest: Manifest, found: list[Caution], *, heldout_loss: float, units: int
    ) -> list[Caution]:
        """Return the manifest's warnings and those `found`, marked where they withhold."""
        return judged(
            [*manifest.cautions, *found],
            heldout_loss=heldout_loss,
            units=units,
            independent_rows=manifest.independent_rows,
        )

    def opening(self, manifest: Manifest) -> str:
        """Return the words with which a claim begins, which say how sure it is."""
        if manifest.developed_on_rows == "yes":
            return f"By the formula for δ = {self.design.delta:g}"
        return f"With probability at least {confidence(self.design.delta)}"

    def sentence(
        self, opening: str, predictor: str, value: float, what: str, where: str = "new rows"
    ) -> str:
        """Return the claim that the predictor's risk is at most `value`."""
        vacuous = ", which is vacuous," if value >= 1 else ""
        return (
            f"{opening}, {predictor} has an expected {what} of at most {rounded_up(value)}"
            f"{vacuous} on {where} from the same population."
        )

    def certification(
        self,
        manifest: Manifest,
        cautions: list[Caution],
        *,
        statement: str,
        assumptions: list[str],
        withheld: bool,
        **figures: Any,
    ) -> Certification:
        """Complete a method's figures with what every certificate states."""
        identity, doubts = manifest.identity, doubt_names(cautions)
        assumptions = [*assumptions, "the classes and the form of a row were known beforehand"]
        if identity.pretrained or manifest.encoder:
            assumptions.append("the model's pretrained or fixed parts never saw these rows")
        kind = self.kind
        if manifest.developed_on_rows == "perhaps":
            assumptions.append(mnist.NOT_MNIST)
        elif manifest.developed_on_rows == "yes" and kind == "guarantee":
            kind, statement = "estimate", f"{statement} {mnist.ESTIMATE}"
        statement += independence_remark(
            independent_rows=manifest.independent_rows, rows_checked=manifest.rows_checked
        )
        return Certification(
            withheld=withheld,
            method=self.name,
            kind=kind,
            statement=withheld_statement("certificate", cautions) if withheld else statement,
            model=manifest.model_name,
            data=manifest.data_name,
            rows=identity.data.rows,
            rows_set_aside=identity.rows_set_aside,
            n=self.design.n,
            loss=identity.loss.formula,
            delta=self.design.delta,
            ledger=self.ledger(),
            assumptions=assumptions,
            doubts=doubts,
            data_fingerprint=msgspec.to_builtins(identity.data),
            notes=manifest.notes,
            warnings=cautions,
            **figures,
        )
