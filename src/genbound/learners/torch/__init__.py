"""Train PyTorch networks as learners.

Start with `learner.py`, which has what users call. `stacks.py` groups the trainings, `training.py`
prepares each of them, `loop.py` takes the steps, and `model.py` predicts. Importing this package
changes nothing in PyTorch.
"""

from genbound.extras import require

require("torch", "torch", "A network")
