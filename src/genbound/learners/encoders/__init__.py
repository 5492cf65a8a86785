"""Turn texts or images into features with a frozen pretrained model, once for all rows.

Saved models name `Encoder` by this package's path.
"""

from genbound.learners.encoders.encoder import Encoder, encode_dataset

__all__ = ["Encoder", "encode_dataset"]
