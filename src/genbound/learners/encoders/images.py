"""Turn images into features with a model of the library transformers."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from genbound.learners.encoders import files
from genbound.learners.encoders.cache import Matrix
from genbound.learners.seeding import seeded


class ImageModel:
    """Gives each image a frozen model's pooled output, or else the output for its first token.

    Args:
        model: the model's name or path, for messages.
        folder: where its files are.
        device: where it computes.
    """

    def __init__(self, model: str, folder: Path, device: torch.device) -> None:
        with files.loading_quietly(model) as transformers:
            network, loaded = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True, trust_remote_code=False
            )
            # In some releases the top-level name demands torchvision, though the class needs none.
            processors = import_module("transformers.models.auto.image_processing_auto")
            self._prepare = processors.AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False
            )
        files.require_weights(model, loaded["missing_keys"])
        if network.config.model_type == "vit_mae":
            network.config.mask_ratio = 0.0  # it would hide most patches, even in eval mode
        self._network = network.to(device, torch.float32).eval()
        self._has_pooler = not loaded["missing_keys"]  # only a pooler's weights may be missing

    def __call__(self, images: NDArray[np.uint8]) -> Matrix:
        """Return the features of images that have the shape (rows, height, width, channels)."""
        with torch.inference_mode():
            return torch.stack([self._features(pixels) for pixels in images]).cpu().numpy()

    def _features(self, pixels: NDArray[np.uint8]) -> Tensor:
        """Return one image's features, which no other image can then affect."""
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
        inputs = self._prepare(images=image, return_tensors="pt").to(self._network.device)
        # The forward pass of a model like CLIP wants a text too.
        forward: Any = getattr(self._network, "get_image_features", self._network)
        with seeded(0):  # ViT-MAE still shuffles its patches, which would change the rounding
            outputs = forward(**inputs)
        pooled = outputs.get("pooler_output") if self._has_pooler else None
        features: Tensor = outputs.last_hidden_state[0, 0] if pooled is None else pooled.flatten()
        return features
