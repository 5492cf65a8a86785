"""A stored certificate, for Python."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from genbound.api.result import Destination, Result
from genbound.certificates.folder import CertificateFolder
from genbound.errors import Caution
from genbound.learners.loading import LoadedObject
from genbound.learners.resolve import load_learner
from genbound.report import reproduction
from genbound.report.blocks import Page
from genbound.report.page_certificate import certificate_page

if TYPE_CHECKING:
    from torch import nn

    from genbound.certificates.predictor import Predictor


class Certificate(Result):
    """A bound on a network's risk, with the network. `certify` and `load` return one.

    Its figures are recomputed from the stored weights and counts when it is opened.
    """

    def __init__(self, destination: Destination, model: Any = None) -> None:
        self._destination = destination
        self._folder = CertificateFolder(destination.path.absolute())
        self._record = self._folder.record
        self._model = model

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def risk_bound(self) -> float | None:
        """Holds with probability 1 − delta. None for `published`, which is no guarantee."""
        return self._record.chosen.risk_bound

    @property
    def delta(self) -> float:
        return self._record.delta

    @property
    def kl(self) -> float:
        return self._record.chosen.kl

    @property
    def train_loss(self) -> float:
        return self._record.chosen.train_loss

    @property
    def statement(self) -> str:
        """One sentence for a model card."""
        return self._record.statement

    @property
    def warnings(self) -> list[Caution]:
        return self._record.warnings

    def to_dict(self) -> dict[str, Any]:
        return self._record.to_dict()

    def predict(
        self, X: Any, *, single_draw: bool = False, seed: int | None = None
    ) -> NDArray[Any]:
        """Predict as certified, with fresh weights for each row; or with the single draw."""
        return self._predictor.predict(X, single_draw=single_draw, seed=seed)

    def network(self) -> "nn.Module":
        """The single draw, as an ordinary network in eval mode. It takes preprocessed rows."""
        return self._predictor.network()

    @cached_property
    def _predictor(self) -> "Predictor":
        import genbound.learners.torch  # noqa: F401  (says what to install)
        from genbound.certificates.predictor import Predictor

        model = load_learner(self._model)
        return Predictor(self._folder, model.value if isinstance(model, LoadedObject) else model)

    def _page(self, *, show_rows: bool = True, all_bounds: bool = False) -> Page:
        how = reproduction.of_certificate(self._folder.manifest)
        return certificate_page(self._record, reproduction=how, show_rows=show_rows)
