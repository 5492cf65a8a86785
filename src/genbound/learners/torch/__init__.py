"""Train PyTorch networks as learners.

Start with `learner.py`, which has what users call. `stacks.py` groups the trainings, `training.py`
prepares each of them, `loop.py` takes the steps, and `model.py` predicts. Importing this package
changes nothing in PyTorch.

Three words recur. A recipe says how a network is trained: its epochs, optimizer, loss and so on. A
preset is a built-in network with its recipe. A stack is several networks that take each step
together.
"""

from genbound.extras import require

require("torch", "torch", "A network")
