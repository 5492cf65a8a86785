"""Store a certified network's weights, and turn them back into a predictor."""

import secrets
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import nn

from genbound.certificates.ledger import Vector
from genbound.certificates.methods.method import Tensors
from genbound.certificates.methods.pac_bayes import StoredNetwork
from genbound.certificates.network import BATCH, NetworkBuilder
from genbound.certificates.spec import Manifest
from genbound.data.dataset import Features, as_images
from genbound.data.source import as_features
from genbound.errors import GenboundError
from genbound.learners.seeding import seeded
from genbound.learners.torch import devices
from genbound.learners.torch.layers import fixed_state
from genbound.learners.torch.learner import TorchLearner
from genbound.learners.torch.model import row_shape
from genbound.learners.torch.recipe import Setup


def stored_network(
    builder: NetworkBuilder, X: Features, vectors: dict[str, Vector]
) -> tuple[StoredNetwork, Tensors]:
    noisy = builder.start()
    ends = np.cumsum([weight.numel() for weight in noisy.weights.values()])[:-1]
    tensors = {
        file: {
            name: part.reshape(weight.shape)
            for (name, weight), part in zip(
                noisy.weights.items(), np.split(each, ends), strict=True
            )
        }
        for file, each in vectors.items()
    }
    tensors["fixed"] = {name: value.numpy() for name, value in fixed_state(noisy.network).items()}
    network = StoredNetwork(
        preset=builder.setup.preset,
        layers=repr(noisy.network),
        outputs=builder.signature(vectors["draw"]).tolist(),
        eight_bit=_is_eight_bit(X),
        weights=list(noisy.weights),
        shape=builder.shape,
        own_shape=builder.setup.own_shape,
        seed=builder.seed,
        dense=builder.dense,
        featurizer=builder.featurizer,
        target_scale=builder.target_scale,
    )
    return network, tensors


class NetworkPredictor:
    def __init__(self, manifest: Manifest, tensors: Tensors, sigma: float, model: Any) -> None:
        stored = self._stored = msgspec.convert(manifest.network, StoredNetwork)
        self._tensors, self._sigma, classes = tensors, sigma, manifest.identity.classes
        self._encoder = manifest.encoder
        if stored.preset:
            model = TorchLearner.preset(stored.preset)
        elif model is None:
            raise GenboundError(
                "A certificate holds weights, not code. To predict, give the function that builds "
                f"the network: genbound.load(path, model=...). It was {manifest.model_name}."
            )
        given = model if isinstance(model, TorchLearner) else TorchLearner(model)
        labels = None if classes is None else pd.Series(classes).to_numpy()
        setup = Setup(given.build, given.recipe, labels, True, stored.own_shape)
        self._builder = NetworkBuilder(
            setup, stored.featurizer, stored.target_scale, stored.shape, stored.seed
        )
        if not self._is_the_same():
            raise GenboundError(
                "That is not the network that was certified: its layers, weights or fixed values "
                f"differ. The certificate is for {stored.layers}"
            )

    def _is_the_same(self) -> bool:
        noisy, stored, draw = self._builder.start(), self._stored, self._tensors["draw"]
        shapes = [(name, tuple(weight.shape)) for name, weight in noisy.weights.items()]
        fixed, certified = fixed_state(noisy.network), self._tensors["fixed"]
        if (
            shapes != [(name, draw[name].shape) for name in stored.weights]
            or fixed.keys() != certified.keys()
            or not all(np.array_equal(fixed[name].numpy(), certified[name]) for name in fixed)
        ):
            return False
        found = self._builder.signature(stored.vector(draw))
        tolerance = 1e-3 * np.abs(stored.outputs).max()  # another machine rounds differently
        return len(found) == len(stored.outputs) and np.allclose(
            found, stored.outputs, 0, tolerance
        )

    def predict(
        self, X: Features, *, single_draw: bool = False, seed: int | None = None
    ) -> NDArray[Any]:
        stored, setup = self._stored, self._builder.setup
        X = self._encoder.transform(X) if self._encoder else as_features(X)
        if setup.built_in:
            X = setup.built_in.fixed_features(X, devices.present("auto"))
        X = stored.featurizer.transform(X) if stored.featurizer else X
        if row_shape(X) != stored.shape:
            raise GenboundError(
                f"A row has the shape {row_shape(X)}, and the network was certified on rows of "
                f"shape {stored.shape}. Give it those."
            )
        if _is_eight_bit(X) != stored.eight_bit:
            raise GenboundError(
                "The network was certified on "
                + (
                    "8-bit images. Pass a uint8 array."
                    if stored.eight_bit
                    else "floats, not uint8."
                )
                + " Only 8-bit images are standardized, so the other type would be misread."
            )
        weights = stored.vector(self._tensors["draw" if single_draw else "posterior"])
        on = replace(self._builder, dense=stored.dense).evaluator(X, weights)
        sigma = 0.0 if single_draw else self._sigma
        with seeded(secrets.randbits(31) if seed is None else seed):
            said = on.predictions(sigma, 1 if sigma and on.noisy.drawn_size else BATCH)
        return said if setup.classes is None else setup.classes[said]

    def network(self) -> nn.Module:
        draw = self._stored.vector(self._tensors["draw"])
        return replace(self._builder, device="cpu").start(draw).network.eval()


def _is_eight_bit(X: Features) -> bool:
    return as_images(X) is not None and X.dtype == np.uint8
