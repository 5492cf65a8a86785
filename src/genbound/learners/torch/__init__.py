"""Networks as learners. Importing this package loads PyTorch, and guards its convolutions."""

from importlib.util import find_spec

from genbound.errors import GenboundError

if find_spec("torch") is None:
    raise GenboundError('Networks need PyTorch. Install it with: pip install ".[torch]"')

from genbound.learners.torch.devices import guard_convolutions

guard_convolutions()
