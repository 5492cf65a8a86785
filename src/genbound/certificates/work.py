"""These records pass between `certify` and a certificate's method, in the order given here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from genbound.capacity import Needs
from genbound.certificates.spec import CertificateSpec, Identity, StoredNetwork
from genbound.data.dataset import Dataset, Features
from genbound.execution.files import Arrays, Store
from genbound.execution.ownership import Protection
from genbound.execution.tasks import Executor, Observer
from genbound.learners.protocol import Model
from genbound.learners.resolve import ResolvedLearner
from genbound.runs.losses import GivenLoss

Tensors = dict[str, Arrays]  # for each file, an array for each parameter's name


@dataclass(frozen=True)
class Request:
    """A request holds what the user asked to have certified, with the data already read.

    Attributes:
        model: the model as the user gave it, loaded from its file if it has one.
        resolve: returns the model as a learner that genbound can train. It takes `epochs`.
        identity: returns the record that a command must match to resume the folder, given the
            fields that depend on the method.
        text_as_categories: whether a network must read each whole text as a category.
        preprocessing: the steps that turned the user's rows into those of `dataset`.
        protection: says which existing files may be replaced.
        device: where a network that is already fitted predicts.
    """

    spec: CertificateSpec
    model: Any
    dataset: Dataset
    loss: GivenLoss
    resolve: Callable[..., ResolvedLearner]
    identity: Callable[..., Identity]
    text_as_categories: bool
    preprocessing: Sequence[Callable[[Features], Features]]
    protection: Protection
    device: str


@dataclass(frozen=True)
class Work:
    """The work is a request that has passed its method's checks. Nothing is trained or written yet.

    Attributes:
        needs: the memory and the disk that the work will take.
        carry_out: runs each training or measurement that is not stored yet, and returns the result.
        prior_keys: the keys of the prior's trainings. They do not depend on which rows are held
            out, so a certificate for another split of the same rows can reuse them.
    """

    identity: Identity
    resolved: ResolvedLearner
    needs: Needs
    carry_out: Callable[[Store, Executor, Observer], "WorkResult"]
    prior_keys: Sequence[str] = ()


@dataclass(frozen=True)
class WorkResult:
    """Finished work leaves the counts for the bounds, and either weights or a fitted model.

    Attributes:
        counts: the losses and distances from which the method's `conclude` works out the bounds.
        network: for a PAC-Bayes method, the description of the network.
        tensors: for a PAC-Bayes method, the weights.
        model: for the holdout method, returns the fitted model, which a folder cannot hold.
    """

    counts: msgspec.Struct
    network: StoredNetwork | None = None
    tensors: Tensors = field(default_factory=dict)
    model: Callable[[], Model] | None = None
