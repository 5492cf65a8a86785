"""The list of experiments. It loads no recipe, so it needs no PyTorch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Experiment:
    name: str
    recipe: str  # module:function in this package
    title: str
    place: str
    axis: str
    cost: str  # at full scale on two cores, extrapolated from shorter runs
    shares: str | None = None  # the experiment whose trainings it also uses

    @property
    def source(self) -> str:
        first = self.recipe.startswith("harutyunyan")
        return f"{'Harutyunyan et al.' if first else 'Hellström and Durisi'} (2021), {self.place}"


_H, _HD = "harutyunyan:", "hellstrom:"
# fmt: off
_LISTED = (
    Experiment("mnist-4v9", _H + "mnist", "MNIST 4 against 9, with one training seed",
               "Figure 1a", "n", "4 hours"),
    Experiment("mnist-4v9-wide", _H + "mnist_wide", "The same CNN, four times as wide",
               "Figure 3, left", "n", "2 days"),
    Experiment("mnist-4v9-seeds", _H + "mnist_seeds", "The CNN with a seed for each training",
               "Figure 3, middle", "n", "4 hours"),
    Experiment("mnist-4v9-epochs", _H + "mnist_by_epoch", "The CNN by epoch",
               "Figure 3, right", "epoch", "none after mnist-4v9", shares="mnist-4v9"),
    Experiment("mnist-4v9-sgld", _H + "mnist_sgld", "The CNN under Langevin dynamics",
               "Table 3", "epoch", "1 hour"),
    Experiment("cifar10-resnet50", _H + "cifar", "A fine-tuned ResNet-50 on CIFAR-10",
               "Table 4", "n", "months"),
    Experiment("cifar10-sgld", _H + "cifar_sgld", "The ResNet-50 under Langevin dynamics",
               "Table 5", "epoch", "weeks"),
    Experiment("certificates", _HD + "table_1", "Slow and fast bounds for two networks",
               "Table 1", "cell", "7 hours"),
    Experiment("certificates-by-n", _HD + "by_n", "The bounds against n",
               "Figures 1, 2, 7 and 8", "n", "a day"),
    Experiment("kl-by-n", _HD + "kl_by_n", "K against n, for three target losses",
               "Figure 3", "n", "days"),
    Experiment("certificates-by-target", _HD + "by_target", "The bounds against the target loss",
               "Figure 4", "target loss", "days"),
    Experiment("certificates-by-epoch", _HD + "by_epoch", "The bounds against training time",
               "Figures 5 and 6", "epoch", "8 hours"),
    Experiment("random-labels", _HD + "random_labels", "The bounds with random labels",
               "Table 3", "random labels, %", "days"),
)
# fmt: on
EXPERIMENTS = {experiment.name: experiment for experiment in _LISTED}
