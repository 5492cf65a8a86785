"""Features from a frozen pretrained model: computed once for all rows, and cached.

Saved models name `Encoder` by this package's path.
"""

from genbound.learners.encoders.encoder import Encoder, encode_dataset

__all__ = ["Encoder", "encode_dataset"]
