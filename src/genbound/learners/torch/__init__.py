"""Networks as learners. Importing this package loads PyTorch, and guards its convolutions."""

from genbound.extras import require

require("torch", "torch", "A network")

from genbound.learners.torch.devices import guard_convolutions  # noqa: E402

guard_convolutions()
