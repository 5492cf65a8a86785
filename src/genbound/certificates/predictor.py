"""This module stores a certified network's weights, and turns them back into a predictor.

Three sets of weights are stored. "posterior" is the trained weights, to which the certified network
adds noise. "prior" is the reference that the bound compares them with. "draw" is the single draw:
the trained weights with one fixed draw of the noise, which make an ordinary network.
"""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import nn

from genbound.certificates.ledger import Vector, flatten
from genbound.certificates.network import BATCH, NetworkBuilder
from genbound.certificates.spec import CertificateManifest, StoredNetwork
from genbound.certificates.work import Tensors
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
    """Return the network's description for the manifest, and the tensors for each file.

    Args:
        builder: builds the certified network.
        X: the certified rows. Only their type is recorded.
        vectors: the flat weights of "posterior", "prior" and "draw".
    """
    noisy = builder.start()
    ends = np.cumsum([weight.numel() for weight in noisy.weights.values()])[:-1]
    tensors = {}
    for file, vector in vectors.items():
        parts = zip(noisy.weights.items(), np.split(vector, ends), strict=True)
        tensors[file] = {name: part.reshape(weight.shape) for (name, weight), part in parts}
    # The arrays that are not learned, and the outputs on made-up rows (the signature), show later
    # whether a user's code builds this same network.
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
    """This predictor is the certified network, built again from a certificate's folder.

    Args:
        manifest: the finished certificate's manifest.
        tensors: its stored weights.
        sigma: the standard deviation of its posterior.
        model: the user's function or TorchLearner that builds the network. It is ignored if the
            network is a preset, which is one of genbound's ready-made networks.

    Raises:
        GenboundError: if `model` is missing, or builds another network than was certified.
    """

    def __init__(
        self, manifest: CertificateManifest, tensors: Tensors, sigma: float, model: Any
    ) -> None:
        assert manifest.network
        stored = self._stored = manifest.network
        self._tensors, self._sigma, self._encoder = tensors, sigma, manifest.encoder
        if stored.preset:
            model = TorchLearner.preset(stored.preset)
        elif model is None:
            raise GenboundError(
                "A certificate holds weights, not code. To predict, give the function that builds "
                f"the network: genbound.load(path, model=...). It was {manifest.model_name}."
            )
        learner = model if isinstance(model, TorchLearner) else TorchLearner(model)
        classes = manifest.identity.classes
        labels = None if classes is None else pd.Series(classes).to_numpy()
        # With `shares_weights` the network is copied, so the user's module is never changed.
        setup = Setup(
            learner.build, learner.recipe, labels, shares_weights=True, own_shape=stored.own_shape
        )
        self._builder = NetworkBuilder(
            setup, stored.featurizer, stored.target_scale, stored.shape, stored.seed
        )
        if not self._is_certified_network():
            raise GenboundError(
                "That is not the network that was certified: its layers, weights or fixed values "
                f"differ. The certificate is for {stored.layers}"
            )

    def _is_certified_network(self) -> bool:
        """Return whether a new network has the stored shapes, fixed values and outputs."""
        noisy, stored, draw = self._builder.start(), self._stored, self._tensors["draw"]
        shapes = [(name, tuple(weight.shape)) for name, weight in noisy.weights.items()]
        fixed, certified = fixed_state(noisy.network), self._tensors["fixed"]
        if (
            shapes != [(name, draw[name].shape) for name in stored.weights]
            or fixed.keys() != certified.keys()
            or not all(np.array_equal(fixed[name].numpy(), certified[name]) for name in fixed)
        ):
            return False
        # The signature is the network's outputs on fixed, made-up rows.
        outputs, expected = self._builder.signature(flatten(draw, stored.weights)), stored.outputs
        slack = 1e-3 * np.abs(expected).max()  # Another machine rounds differently.
        return len(outputs) == len(expected) and np.allclose(outputs, expected, rtol=0, atol=slack)

    def predict(
        self, X: Features, *, single_draw: bool = False, seed: int | None = None
    ) -> NDArray[Any]:
        """Return a prediction for each row, by the trained weights with new noise for each row.

        With `single_draw`, the stored draw of the weights predicts instead, without new noise.
        `seed` makes the noise repeatable.
        """
        stored, setup = self._stored, self._builder.setup
        # Prepare the rows as they were for the certificate: by any pretrained encoder, then a
        # preset's frozen layers, and then the featurizer, which turns a table into numbers.
        X = self._encoder.transform(X) if self._encoder else as_features(X)
        if setup.built_in:
            X = setup.built_in.fixed_features(X, devices.present("auto"))
        X = stored.featurizer.transform(X) if stored.featurizer else X
        # Only 8-bit images are standardized, so floats in their place, or the reverse, would
        # reach the network on the wrong scale.
        if (row_shape(X), _is_eight_bit(X)) != (stored.shape, stored.eight_bit):
            kind = "8-bit images, in a uint8 array" if stored.eight_bit else "floats, not uint8"
            raise GenboundError(
                f"A row has the shape {row_shape(X)}. The network was certified on rows of shape "
                f"{stored.shape} that are {kind}. Give it rows of that shape and type."
            )
        weights = flatten(self._tensors["draw" if single_draw else "posterior"], stored.weights)
        evaluator = replace(self._builder, dense=stored.dense).evaluator(X, weights)
        sigma = 0.0 if single_draw else self._sigma
        # Unless every layer adds its noise row by row, a batch would share one draw of the weights.
        chunk = 1 if sigma and evaluator.noisy.drawn_size else BATCH
        with seeded(secrets.randbits(31) if seed is None else seed):
            predictions = evaluator.predictions(sigma, chunk)
        return predictions if setup.classes is None else setup.classes[predictions]

    def network(self) -> nn.Module:
        """Return the single draw as an ordinary module, on the CPU and in eval mode."""
        draw = flatten(self._tensors["draw"], self._stored.weights)
        return replace(self._builder, device="cpu").start(draw).network.eval()


def _is_eight_bit(X: Features) -> bool:
    """Return whether the rows are 8-bit images, which a network standardizes."""
    return as_images(X) is not None and X.dtype == np.uint8
