"""This module has the `Certificate` that `certify` and `load` return."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from genbound import extras
from genbound.api.result import Destination, Result
from genbound.certificates.folder import CertificateFolder
from genbound.display.blocks import Page
from genbound.errors import GenboundError
from genbound.learners.loading import LoadedObject
from genbound.learners.protocol import Model
from genbound.learners.resolve import load_learner
from genbound.report.certificate import certificate_page
from genbound.report.sharing import shareable_certificate

if TYPE_CHECKING:
    from torch import nn

    from genbound.certificates.predictor import NetworkPredictor


class Certificate(Result):
    """A certificate holds a bound on a model's risk, and gives access to that model.

    `certify` and `load` return it. Its figures are computed again from the stored weights and
    counts whenever it is opened.

    Attributes:
        risk_bound: the bound on the risk. It is None if it is withheld, and for `published`.
        statement: the bound in words that suit a model card.
        kind: "guarantee" if the bound holds with probability 1 − delta, and otherwise "estimate".
        delta: the chance that a guarantee fails.
        withheld: whether a warning withholds the bound. The statement then gives the cause and
            the remedy.
        warnings: the warnings about the data and the model.
        train_loss: the mean loss on the training rows, or None for a model that came fitted.
        kl: the KL divergence of the posterior from the prior, in nats. The holdout method has
            neither, and gives None.
        path: the folder in which the certificate is stored.

    Examples:
        >>> import genbound
        >>> certificate = genbound.certify("linear", "wine", delta=0.1, progress=False)
        >>> certificate.statement
        'With probability at least 90%, this one fitted model (linear) has an expected error ...'
        >>> genbound.load(certificate.path).risk_bound == certificate.risk_bound
        True
    """

    def __init__(
        self,
        destination: Destination,
        model: Any = None,
        fitted: Callable[[], Model] | None = None,
        *,
        independent_rows: bool = False,
    ) -> None:
        """Open the certificate's folder, and compute its figures again from what is stored.

        `model` is what the user gave to `certify`, from which a network is built again. `fitted`
        returns the fitted model of a holdout certificate that was just made. `independent_rows` is
        the user's statement that the rows are independent, whatever the signs.
        """
        self._destination = destination
        self._folder = CertificateFolder(destination.path)
        record, self._tensors = self._folder.checked(independent_rows=independent_rows)
        self._record, self._model, self._fitted = record, model, fitted
        self.risk_bound = record.risk_bound
        self.statement = record.statement
        self.kind = record.kind
        self.delta = record.delta
        self.withheld = record.withheld
        self.warnings = record.warnings
        self.train_loss = record.train_loss
        self.kl = record.posterior.chosen.kl if record.posterior else None
        self.path = self._folder.path

    def to_dict(self, *, rows: bool = True) -> dict[str, Any]:
        """Return every figure, as in summary.json. With `rows=False`, return the shareable form."""
        return (self._record if rows else shareable_certificate(self._record)).to_dict()

    @cached_property
    def model(self) -> Model:
        """The certified model takes rows in the form in which `certify` was given them."""
        return self._fitted() if self._fitted else self._predictor

    def predict(
        self, X: Any, *, single_draw: bool = False, seed: int | None = None
    ) -> NDArray[Any]:
        """Return the certified model's predictions.

        Args:
            X: rows like those that `certify` was given.
            single_draw: for a network with noisy weights, use the single draw, in place of fresh
                weights for each row.
            seed: fixes those fresh weights.
        """
        if self._fitted and not single_draw:
            return np.asarray(self.model.predict(X))
        return self._predictor.predict(X, single_draw=single_draw, seed=seed)

    def network(self) -> "nn.Module":
        """Return the single draw as an ordinary network in eval mode. It takes prepared rows."""
        return self._predictor.network()

    @cached_property
    def _predictor(self) -> "NetworkPredictor":
        """This is a PAC-Bayes certificate's network, built again from the stored weights.

        The posterior is the Gaussian around the trained weights, and `sigma` is its width. Only the
        holdout method has none.
        """
        if self._record.posterior is None:
            raise GenboundError(
                "A holdout certificate is for one fitted model, which its folder does not hold, "
                "since opening a folder runs no code. Use the `model` of what certify returned, or "
                "the file that save_model= / --save-model wrote."
            )
        extras.require("torch", "torch", f"The {self._record.method} method")
        from genbound.certificates.predictor import NetworkPredictor

        loaded, sigma = load_learner(self._model), self._record.posterior.chosen.sigma
        model = loaded.value if isinstance(loaded, LoadedObject) else loaded
        return NetworkPredictor(self._folder.manifest, self._tensors, sigma, model)

    def _page(self, *, show_rows: bool = True, all_bounds: bool = False) -> Page:
        record = self._record if show_rows else shareable_certificate(self._record)
        return certificate_page(record, self._folder.method, self._folder.manifest)
