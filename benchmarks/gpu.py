"""Check that a GPU gives the CPU's figures, and time its stacked networks against a plain loop.

`make gpu` runs this after the tests that need a GPU. It fails if any figure disagrees.
"""

import sys

import genbound
from benchmarks.networks import Case, all_150, made_up_cases
from genbound.learners.torch.devices import has_gpu

EPOCHS = 20  # for the comparison, whose CPU half must be quick
# Both devices start from the same weights and take the same batches. They round differently, and
# draw different dropout masks, so their figures may differ by this much.
TOLERANCE = 0.03


def require_gpu() -> None:
    """End the program with an error unless PyTorch can compute on a GPU."""
    if not has_gpu():
        sys.exit(
            "PyTorch finds no GPU that it can use. Install its CUDA build, on a machine with one."
        )


def figures(case: Case, device: str) -> dict[str, float]:
    """Return the main figures of a short run on this device."""
    options = {"supersamples": 1, "epochs": EPOCHS, "device": device, "progress": False}
    summary = genbound.measure(case.preset, case.X, case.y, **options).summary()
    return {
        "training loss": summary.train_loss.mean,
        "held-out loss": summary.heldout_loss.mean,
        "the attack's AUC": summary.audit.auc,
        "pooled f-CMI bound": summary.bounds["pooled"].gap,
    }


def agrees(name: str, on_cpu: dict[str, float], on_gpu: dict[str, float]) -> bool:
    """Print the figures of both devices, and return whether all are within the tolerance."""
    close = {figure: abs(on_gpu[figure] - on_cpu[figure]) <= TOLERANCE for figure in on_cpu}
    for figure, is_close in close.items():
        values = f"{on_cpu[figure]:.4f} on the CPU and {on_gpu[figure]:.4f} on the GPU"
        print(f"{name}, {figure}: {values}: {'agrees' if is_close else 'DISAGREES'}", flush=True)
    return all(close.values())


def main() -> None:
    """Compare the devices, and then time the GPU."""
    require_gpu()
    cases = made_up_cases()
    verdicts = [agrees(each.preset, figures(each, "cpu"), figures(each, "cuda")) for each in cases]
    for case in cases:
        print(all_150(case, "cuda", timed_plainly=4), flush=True)
    if not all(verdicts):
        sys.exit("The GPU's figures disagree with the CPU's.")


if __name__ == "__main__":
    main()
