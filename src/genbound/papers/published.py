"""The papers' own figures. They are shown beside ours, and enter no computation."""

from genbound.papers.records import Values


def _named(names: tuple[str, ...], means: tuple[float, ...]) -> Values:
    return {name: {"mean": mean, "std": None} for name, mean in zip(names, means, strict=True)}


def _by_n(
    sizes: tuple[int, ...], gaps: tuple[float, ...], bounds: tuple[float, ...]
) -> dict[int, Values]:
    lines = zip(sizes, gaps, bounds, strict=True)
    return {n: _named(("gap", "f-CMI bound"), (gap, bound)) for n, gap, bound in lines}


def _cell(*intervals: tuple[float, float]) -> Values:
    """The table gives the mean and two standard deviations."""
    named = zip(("held-out loss", "slow bound", "fast bound"), intervals, strict=True)
    return {name: {"mean": mean, "std": width / 2} for name, (mean, width) in named}


# Harutyunyan et al. (2021) only plot these. The values are in github.com/hrayrhar/f-CMI.
_SIZES = (75, 250, 1000, 4000)
MNIST = _by_n(_SIZES, (0.0835, 0.0345, 0.0141, 0.0081), (0.2226, 0.0950, 0.0408, 0.0265))
MNIST_WIDE = _by_n(_SIZES, (0.0925, 0.0374, 0.0134, 0.0079), (0.2399, 0.1102, 0.0395, 0.0254))
MNIST_SEEDS = _by_n(_SIZES, (0.0892, 0.0363, 0.0155, 0.0081), (0.2427, 0.1073, 0.0467, 0.0257))
CIFAR = _by_n((1000, 5000, 20000), (0.1325, 0.0954, 0.0499), (0.3469, 0.2807, 0.1591))

# Hellström and Durisi (2021).
TABLE_1 = {
    "fcnn-mnist": _cell((0.098, 0.006), (0.213, 0.010), (0.198, 0.012)),
    "fcnn-fashion-mnist": _cell((0.265, 0.057), (0.356, 0.041), (0.471, 0.098)),
    "lenet-mnist": _cell((0.045, 0.006), (0.291, 0.018), (0.171, 0.016)),
    "lenet-fashion-mnist": _cell((0.301, 0.051), (0.437, 0.030), (0.557, 0.076)),
}
_COLUMNS = ("training loss", "held-out loss", "slow bound", "fast bound")
TABLE_3 = {
    "25": _named(_COLUMNS, (0.106, 0.216, 5.561, 44.52)),
    "50": _named(_COLUMNS, (0.088, 0.364, 9.811, 141.0)),
    "75": _named(_COLUMNS, (0.090, 0.461, 10.45, 160.1)),
    "100": _named(_COLUMNS, (0.081, 0.494, 11.67, 200.4)),
}
