"""This module defines what a certificate method provides, and what all their statements share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from genbound.cautions import Caution
from genbound.cautions.withholding import (
    doubt_names,
    independence_remark,
    judged,
    withheld_statement,
)
from genbound.certificates.records import Certification, LedgerLine
from genbound.certificates.spec import CertificateManifest, Design, Identity, Json
from genbound.certificates.work import Request, Tensors, Work
from genbound.data import mnist
from genbound.display.text import confidence, rounded_up
from genbound.evidence.loss import Loss


@dataclass(frozen=True)
class Method(ABC):
    """A method prepares a certificate's work, and an instance turns its counts into bounds.

    The counts are the stored losses and distances. A bound fails with probability at most δ. A
    bound is withheld, which means not shown, if a warning says that it could be false.

    Attributes:
        design: the sizes of the one certificate that the instance is for.
        searched: a number by which δ is divided, because the certified rows helped to choose the
            loss's scale or the training settings. It is 1 if they helped to choose neither.
        name: the value of `--method`.
        about: a paragraph for the report.
        kind: "guarantee", or "estimate" if the method does not account for every source of error.
        takes: the method-specific options of `certify` that this method accepts.
    """

    design: Design
    searched: int = 1

    name: ClassVar[str]
    about: ClassVar[str]
    kind: ClassVar[str] = "guarantee"
    takes: ClassVar[tuple[str, ...]]

    @classmethod
    @abstractmethod
    def prepare(cls, request: Request) -> Work:
        """Check the request and return its work, without training or writing anything."""

    @abstractmethod
    def ledger(self) -> list[LedgerLine]:
        """Return how δ is divided among the steps of the bound."""

    @abstractmethod
    def conclude(self, manifest: CertificateManifest) -> Certification:
        """Return the certificate's statement and figures, worked out from the manifest's counts."""

    @abstractmethod
    def arguments(self, identity: Identity) -> Json:
        """Return the method-specific arguments with which `certify` would repeat this work."""

    def recount(self, manifest: CertificateManifest, tensors: Tensors) -> Json | None:
        """Return the counts, after computing again any that follow from the weights in `tensors`.

        By default a method stores no weights, so the counts are returned as they are.
        """
        return manifest.counts

    def warnings(
        self,
        manifest: CertificateManifest,
        found: list[Caution],
        *,
        heldout_loss: float,
        units: int,
    ) -> list[Caution]:
        """Return the manifest's warnings and those `found`, marked where they withhold a bound.

        Whether a warning withholds the bound may depend on the held-out loss, and on `units`, the
        number of rows or groups.
        """
        return judged(
            [*manifest.cautions, *found],
            heldout_loss=heldout_loss,
            units=units,
            independent_rows=manifest.independent_rows,
        )

    def opening(self, manifest: CertificateManifest) -> str:
        """Return the words with which a claim begins, which say how sure the claim is.

        If genbound's training settings were developed on these very rows, the bound is only an
        estimate, so the words state no probability.
        """
        if manifest.developed_on_rows == "yes":
            return f"By the formula for δ = {self.design.delta:g}"
        return f"With probability at least {confidence(self.design.delta)}"

    def claim(
        self, opening: str, predictor: str, bound: float, loss: Loss, units: str = "rows"
    ) -> str:
        """Return the sentence that says that the predictor's risk is at most `bound`."""
        vacuous = ", which is vacuous," if bound >= 1 else ""
        return (
            f"{opening}, {predictor} has an expected {loss_in_words(loss)} of at most "
            f"{rounded_up(bound)}{vacuous} on new {units} from the same population."
        )

    def certification(
        self,
        manifest: CertificateManifest,
        cautions: list[Caution],
        *,
        bound: float,
        statement: str,
        assumptions: list[str],
        **figures: Any,
    ) -> Certification:
        """Return the whole record: a method's own `figures`, and what every certificate states.

        If one of the `cautions` withholds the bound, its reason replaces the `statement`.

        `doubts` names the cautions that do so. genbound's training settings were developed on
        MNIST, and `developed_on_rows` says whether these are those rows. If so, a guarantee is only
        an estimate. If they may be, the certificate assumes that they are not.
        """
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
            vacuous=bound >= 1 and not doubts,
            withheld=bool(doubts),
            method=self.name,
            kind=kind,
            statement=withheld_statement("certificate", cautions) if doubts else statement,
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


def loss_in_words(loss: Loss) -> str:
    """Return what a statement calls the loss: "error rate", or else the loss's formula."""
    return "error rate" if loss == Loss("zero_one") else loss.formula
