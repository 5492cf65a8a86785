"""Read a certificate's folder as any program could, and make the rows of the stored ones."""

import json

import numpy as np
import pandas as pd
import safetensors.numpy


def manifest(certificate):
    return json.loads((certificate.path / "certificate.json").read_text())


def tensors(certificate, name):
    return safetensors.numpy.load_file(certificate.path / f"{name}.safetensors")


def vector(certificate, name):
    found = tensors(certificate, name)
    return np.concatenate(
        [found[key].ravel() for key in manifest(certificate)["network"]["weights"]]
    )


def reviews(rows=200, seed=0):
    generator = np.random.default_rng(seed)
    y, hours = generator.integers(2, size=rows), generator.permutation(rows)
    text = [
        f"a {['dull', 'fine'][k]} film of {hour} hours" for k, hour in zip(y, hours, strict=True)
    ]
    return pd.DataFrame({"price": generator.normal(size=rows).round(3), "text": text, "label": y})
