"""Read a certificate's folder as any program could."""

import json

import numpy as np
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
