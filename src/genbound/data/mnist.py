"""Recognise MNIST, the data on which genbound's own training settings were developed.

A *recipe* is a choice of network and training settings. The recipes of the built-in networks, and
the default recipe of a certificate, were chosen by their results on MNIST. A guarantee needs a
learner that was chosen without looking at the rows, so on MNIST it does not hold for these recipes.
"""

from typing import Literal

from genbound.cautions import Caution, about_data
from genbound.data.dataset import Dataset, as_images

# Whether a recipe was developed on the rows at hand.
Developed = Literal["no", "perhaps", "yes"]

_NAMES = ("mnist", "mnist (not the published set)")
# For "perhaps", a guarantee lists NOT_MNIST among its assumptions. For "yes", it says ESTIMATE.
NOT_MNIST = "the rows are not MNIST's, on which genbound's recipes were developed"
ESTIMATE = (
    "It is an estimate, not a guarantee: the recipe was developed on these rows, as the recipes of "
    "published MNIST certificates were."
)
_FIRST_TEST_LABELS = "72104149590690159734"  # the labels of the first 20 test images


def developed_on(dataset: Dataset) -> Developed:
    """Return whether genbound's recipes were developed on these rows.

    The answer is "yes" for the built-in set. The same rows can come by another path, so the answer
    is "perhaps" for any grey images of 28 × 28 pixels.
    """
    if dataset.name in _NAMES:
        return "yes"
    images = as_images(dataset.X)
    # An image of 28 × 28 pixels has 784 values.
    is_like_mnist = dataset.X.shape[1:] == (784,) if images is None else images[0].size == 784
    return "perhaps" if is_like_mnist else "no"


def tuning_cautions(dataset: Dataset) -> list[Caution]:
    """Return a warning if these are MNIST's test images, on which the recipes were tuned."""
    if len(dataset) != 10_000 or "".join(map(str, dataset.labels[:20])) != _FIRST_TEST_LABELS:
        return []
    return [about_data.TunedOnTheseRows()]
