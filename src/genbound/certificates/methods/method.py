"""What a certificate method provides, and what all of their statements have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import msgspec
from numpy.typing import NDArray

from genbound.analysis.guarantee import confidence, doubt_clause, doubt_names, rounded_up
from genbound.capacity import Needs
from genbound.certificates.records import Certification, LedgerLine
from genbound.certificates.spec import CertificateSpec, Design, Identity, Json, Manifest
from genbound.data.dataset import Dataset, Features
from genbound.errors import Caution
from genbound.execution.files import Arrays, Store
from genbound.execution.tasks import Executor, Observer
from genbound.learners.protocol import Model
from genbound.learners.resolve import Resolved
from genbound.runs.losses import GivenLoss

if TYPE_CHECKING:
    from torch import nn

Tensors = dict[str, Arrays]  # for each file, a tensor for each name
# The default recipe and the pixels' scaling come from MNIST's training rows. These begin the hashes
# of their labels, as numbers and as text, and of their pixels, in four shapes.
# docs/guide/certificates.md says why a union over 10³⁰ recipes covers that search.
_MNIST = (
    *("abe6926193106e57", "bb163aec83bf7798"),
    *("7bd23026467e84d2", "60a01561a0eb0d95", "aa624041896e88f7", "30af8c5736577822"),
)
_MNIST_SEARCH = 10**30
_MNIST_NOTE = (
    "genbound's recipe and its scaling of pixels were chosen on these rows. To pay for that, each "
    "guarantee on the risk divides its δ by 10³⁰."
)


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
    def conclude(self, manifest: Manifest, *, withholds: bool = True) -> Certification:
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
        hashes = identity.data.labels, str(identity.data.features)
        return _MNIST_SEARCH if any(each.startswith(_MNIST) for each in hashes) else 1

    def sentence(self, predictor: str, value: float, what: str, where: str = "new rows") -> str:
        return (
            f"With probability at least {confidence(self.design.delta)}, {predictor} has an "
            f"expected {what} of at most {rounded_up(value)}{', which is vacuous,' * (value >= 1)} "
            f"on {where} from the same population."
        )

    def certification(
        self,
        manifest: Manifest,
        cautions: list[Caution],
        *,
        statement: str,
        assumptions: list[str],
        withheld_by: Caution | None,
        **figures: Any,
    ) -> Certification:
        """`cautions` are all the warnings, the one that withholds it included."""
        identity, doubts = manifest.identity, doubt_names(cautions)
        assumptions = [*assumptions, "the classes and the form of a row were known beforehand"]
        if identity.pretrained or manifest.encoder:
            assumptions.append("the model's pretrained or fixed parts never saw these rows")
        return Certification(
            withheld=withheld_by is not None,
            method=self.name,
            kind=self.kind,
            statement=f"There is no certificate: it is withheld. See {withheld_by.name}."
            if withheld_by
            else statement + doubt_clause(doubts),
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
            notes=manifest.notes + [_MNIST_NOTE] * (self.searched >= _MNIST_SEARCH),
            warnings=cautions,
            **figures,
        )
