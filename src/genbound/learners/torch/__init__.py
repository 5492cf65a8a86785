"""PyTorch networks as learners.

Start with `learner.py`, which has what users call. `training.py` takes a training from its rows to
its model, and `loop.py` takes the steps. Importing this package changes nothing in PyTorch.
"""

from genbound.extras import require

require("torch", "torch", "A network")
