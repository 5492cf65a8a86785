"""Networks as learners. Importing a module of this package loads PyTorch."""

from importlib.util import find_spec

from genbound.errors import GenboundError

if find_spec("torch") is None:
    raise GenboundError('Networks need PyTorch. Install it with: pip install ".[torch]"')
