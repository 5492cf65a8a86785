"""Store a certified network's weights, and turn them back into a predictor."""

import math
import secrets
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from genbound.certificates.evaluation import BATCH, predict
from genbound.certificates.folder import CertificateFolder
from genbound.certificates.gaussians import Vector
from genbound.certificates.preprocessing import Preprocessing
from genbound.certificates.subject import Subject, tensor_rows
from genbound.certificates.validation import fixed_state
from genbound.data.layout import as_images
from genbound.errors import GenboundError
from genbound.execution.files import Arrays
from genbound.learners.seeding import seeded
from genbound.learners.torch import paths, resnet
from genbound.learners.torch.inputs import row_shape
from genbound.learners.torch.learner import TorchLearner
from genbound.learners.torch.model import outputs_of
from genbound.learners.torch.problem import Problem


def stored_network(
    subject: Subject, X: Any, vectors: dict[str, Vector]
) -> tuple[dict[str, Any], dict[str, Arrays]]:
    """What the manifest says of the network, and the tensors of each file."""
    noisy, _ = subject.start()
    shapes = {name: tuple(weight.shape) for name, weight in noisy.weights.items()}
    ends = np.cumsum([weight.numel() for weight in noisy.weights.values()])[:-1]
    files = {
        file: {
            name: part.reshape(shape)
            for (name, shape), part in zip(shapes.items(), np.split(vector, ends), strict=True)
        }
        for file, vector in vectors.items()
    }
    files["fixed"] = {name: value.numpy() for name, value in fixed_state(noisy.network).items()}
    description = {
        "preset": subject.problem.preset,
        "layers": repr(noisy.network),
        "outputs": _signature(subject, vectors["draw"]).tolist(),
        "eight_bit": _is_eight_bit(X),
        "weights": list(shapes),
        "shape": subject.shape,
        "seed": subject.seed,
        "dense": subject.dense,
        "preprocessing": asdict(subject.preprocessing),
    }
    return description, files


class Predictor:
    def __init__(self, folder: CertificateFolder, model: Any) -> None:
        self._folder = folder
        stored, classes = folder.manifest["network"], folder.manifest["identity"]["classes"]
        if stored["preset"]:
            model = TorchLearner.preset(stored["preset"])
        elif model is None:
            raise GenboundError(
                "A certificate holds weights, not code. To predict, give the function that builds "
                f"the network: genbound.load(path, model=...). It was {folder.record.model}."
            )
        given = model if isinstance(model, TorchLearner) else TorchLearner(model)
        labels = None if classes is None else pd.Series(classes).to_numpy()
        self._subject = Subject(
            Problem(given._build, given._recipe, labels, shares_weights=True),
            Preprocessing(**stored["preprocessing"]),
            tuple(stored["shape"]),
            stored["seed"],
            reinitialized=False,
            dense=tuple(stored["dense"]),
        )
        self._require_same_network(self._subject.build(stored["seed"]))

    def _require_same_network(self, network: nn.Module) -> None:
        tensors = self._folder.tensors
        shapes = {n: tuple(w.shape) for n, w in network.named_parameters() if w.requires_grad}
        fixed = {name: value.numpy() for name, value in fixed_state(network).items()}
        if (
            shapes != {name: value.shape for name, value in tensors["posterior"].items()}
            or list(shapes) != self._folder.manifest["network"]["weights"]
            or fixed.keys() != tensors["fixed"].keys()
            or not all(np.array_equal(fixed[name], tensors["fixed"][name]) for name in fixed)
            or not self._computes_the_same()
        ):
            raise GenboundError(
                "That is not the network that was certified: its layers, weights or fixed values "
                f"differ. The certificate is for {self._folder.manifest['network']['layers']}"
            )

    def _computes_the_same(self) -> bool:
        stored = np.array(self._folder.manifest["network"]["outputs"])
        found = _signature(self._subject, self._folder.vector("draw"))
        tolerance = 1e-3 * np.abs(stored).max()  # another machine rounds differently
        return found.shape == stored.shape and np.allclose(found, stored, rtol=0, atol=tolerance)

    def predict(self, X: Any, *, single_draw: bool, seed: int | None) -> NDArray[Any]:
        subject = self._subject
        X = X if hasattr(X, "shape") else np.asarray(X)
        if subject.problem.preset == "resnet50-frozen":
            X = resnet.features(X, paths.present("auto"))
        X = subject.preprocessing.features(X)
        if row_shape(X) != subject.shape:
            raise GenboundError(
                f"A row has the shape {row_shape(X)}, and the network was certified on rows of "
                f"shape {subject.shape}. Give it those."
            )
        if _is_eight_bit(X) != (eight_bit := self._folder.manifest["network"]["eight_bit"]):
            raise GenboundError(
                "The network was certified on "
                + ("8-bit images. Pass a uint8 array." if eight_bit else "floats, not on uint8.")
                + " Only 8-bit images are standardized, so the other type would be misread."
            )
        noisy, feed = subject.start()
        noisy.load(self._folder.vector("draw" if single_draw else "posterior"))
        sigma = 0.0 if single_draw else self._folder.record.chosen.sigma
        chunk = 1 if sigma and noisy.drawn_size else BATCH
        with seeded(secrets.randbits(31) if seed is None else seed):
            said = predict(subject, noisy, feed, tensor_rows(X, feed), sigma, chunk)
        return said if subject.problem.classes is None else subject.problem.classes[said]

    def network(self) -> nn.Module:
        network = self._subject.build(self._subject.seed)
        drawn = {name: torch.tensor(value) for name, value in self._folder.tensors["draw"].items()}
        network.load_state_dict(drawn, strict=False)
        return network.eval()


def _signature(subject: Subject, draw: Vector) -> NDArray[np.float64]:
    """The draw's outputs on made-up rows. An edited forward pass gives others."""
    noisy, feed = replace(subject, device="cpu").start()
    noisy.load(draw)
    waves = torch.arange(4 * math.prod(subject.shape), dtype=torch.float64).sin() * 2
    rows = waves.view(4, *subject.shape).to(feed.dtype)
    with torch.no_grad():
        outputs = outputs_of(noisy.network.eval()(rows.long() * 0 if feed.keep_integers else rows))
    return outputs.flatten()[:100].double().nan_to_num().numpy()


def _is_eight_bit(X: Any) -> bool:
    return as_images(X) is not None and X.dtype == np.uint8
