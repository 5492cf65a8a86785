"""Images from folders, IDX files, published sets and PyTorch data sets."""

from genbound.data.images.named import NAMED_SETS
from genbound.data.images.reader import read_images
from genbound.data.images.torch_data import from_torch_dataset, is_torch_dataset

__all__ = ["NAMED_SETS", "from_torch_dataset", "is_torch_dataset", "read_images"]
