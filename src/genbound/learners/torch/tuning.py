"""Keep the names under which version 0.1 saved PyTorch's own layers.

A file from `--save-model` is a pickle, and cannot be loaded unless these names exist here.
"""

from torch.nn import Conv2d, Linear, Sequential

__all__ = ["Conv2d", "Linear", "Sequential"]
