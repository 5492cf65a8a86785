"""Placement on a device other than the CPU. PyTorch's meta device stands in for a GPU."""

import pickle
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import Tensor, nn  # noqa: E402
from torch.overrides import TorchFunctionMode  # noqa: E402

import genbound  # noqa: E402
from genbound import GenboundError  # noqa: E402
from genbound.certificates import checks  # noqa: E402
from genbound.learners import SGLD, TorchLearner  # noqa: E402
from genbound.learners.torch import devices, optimizers  # noqa: E402

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(24, 4)), np.arange(24) % 2
IMAGES = RANDOM.integers(0, 256, (24, 16, 16, 3), dtype=np.uint8)
CUDNN, MATMUL = torch.backends.cudnn, torch.backends.cuda.matmul


class AsOnAGpu(TorchFunctionMode):
    """Refuses to mix devices, reads a meta tensor as ones, and records where steps are taken."""

    READS = (Tensor.cpu, Tensor.tolist, Tensor.__bool__, Tensor.__float__, Tensor.__int__)
    CROSSINGS = (Tensor.__getitem__, Tensor.copy_, torch._has_compatible_shallow_copy_type)

    def __init__(self):
        super().__init__()
        self.steps = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        if function in self.READS and args[0].is_meta:
            return function(torch.ones(args[0].shape, dtype=args[0].dtype))
        if function not in self.CROSSINGS and len({each.device for each in given if each.ndim}) > 1:
            raise RuntimeError(f"{function.__name__} mixes devices")
        if function is torch.autograd.backward:
            repeats = CUDNN.deterministic and torch.are_deterministic_algorithms_enabled()
            self.steps.add((given[0].device.type, given[0].shape, repeats))
        return function(*args, **kwargs)


class CpuGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "present", lambda device: torch.device("meta"))
    # The meta device has neither generators nor fused optimizers.
    monkeypatch.setattr(torch, "Generator", CpuGenerator)
    monkeypatch.setattr(optimizers, "fuse", lambda optimizer: None)
    with AsOnAGpu() as mode:
        yield mode


def measure(learner, X=X, y=Y):
    genbound.measure(learner, X, y, supersamples=1, splits=2, epochs=1, jobs=1, progress=False)


def dense():
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2))


class MovesItself(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.scale = nn.Linear(4, 2), torch.ones(2, device="meta")
        self.to("meta")

    def forward(self, rows):
        return self.layer(rows.to("meta")) * self.scale


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("by", torch.ones(4))

    def forward(self, batch):
        return batch + self.by


WEIGHTS = torch.tensor([1.0, 3.0])
STACKED = {
    "dropout": TorchLearner(dense),
    "sgld": TorchLearner(dense, optimizer=partial(SGLD, lr=0.1, inverse_temperature=9)),
    "stopping": TorchLearner(dense, patience=1, target_loss=0),
    "class weights": TorchLearner(dense, loss=nn.CrossEntropyLoss(WEIGHTS), patience=1),
    "the same in a partial": TorchLearner(
        dense, loss=partial(nn.functional.cross_entropy, weight=WEIGHTS)
    ),
    "featurized": "tabular-net",
}
ALONE = {
    "moves itself": (TorchLearner(MovesItself), X),
    "augmented": (TorchLearner(dense, augment=Shift(), loss=nn.CrossEntropyLoss(WEIGHTS)), X),
    "images": (TorchLearner.preset("lenet", augment=lambda batch: batch.flip(3)), IMAGES),
}


@pytest.mark.parametrize("name", STACKED)
def test_a_stack_takes_repeatable_steps_on_the_device(name, gpu):
    measure(STACKED[name])
    assert ("meta", (2,), True) in gpu.steps
    assert all(repeatable for device, _, repeatable in gpu.steps if device == "meta")


@pytest.mark.parametrize("name", ALONE)
def test_a_network_alone_takes_repeatable_steps_on_the_device(name, gpu):
    measure(*ALONE[name])
    assert gpu.steps == {("meta", (), True)}
    assert WEIGHTS.device.type == "cpu"


def test_a_certificate_takes_the_same_kind_of_steps(gpu, monkeypatch):
    passed = {"check_network": False, "noise_reaches_weights": True}
    passed["require_rowwise_predictions"] = None
    for name, result in passed.items():  # they compare values, and the meta device has none
        monkeypatch.setattr(checks, name, lambda *_, result=result, **__: result)
    learner = TorchLearner(dense, epochs=1, loss=nn.CrossEntropyLoss(WEIGHTS))
    genbound.certify(learner, X, Y, method="paired", sigma=0.1, jobs=1, progress=False)
    assert {step for step in gpu.steps if step[0] != "cpu"} == {("meta", (), True)}


def test_a_tensor_hidden_in_a_function_is_not_moved(gpu):
    def loss(outputs, targets):
        return nn.functional.cross_entropy(outputs, targets, WEIGHTS)

    with pytest.raises(GenboundError, match="mixes devices"):
        measure(TorchLearner(dense, loss=loss))


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_the_gpus_settings_hold_whatever_was_set_and_are_put_back(precision, monkeypatch):
    def settings():
        precisions = CUDNN.conv.fp32_precision, CUDNN.rnn.fp32_precision
        return CUDNN.deterministic, CUDNN.benchmark, *precisions

    monkeypatch.setattr(CUDNN, "allow_tf32", True)
    monkeypatch.setattr(CUDNN, "benchmark", True)
    CUDNN.conv.fp32_precision = precision
    with devices.repeatable(torch.device("cuda")):
        assert settings() == (True, False, "ieee", "ieee")
        assert not CUDNN.allow_tf32  # which raises where the old and new switches disagree
    assert settings() == (False, True, precision, "tf32")
    CUDNN.conv.fp32_precision = "tf32"


def product_settings():
    found = [MATMUL.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision]
    with suppress(RuntimeError):  # where the old and new switches disagree
        found.append(torch.get_float32_matmul_precision())
    return found


@pytest.mark.parametrize(
    "allow_tf32",
    [
        lambda: None,
        partial(setattr, MATMUL, "allow_tf32", True),
        partial(setattr, MATMUL, "fp32_precision", "tf32"),
        partial(torch.set_float32_matmul_precision, "high"),
        partial(torch.set_float32_matmul_precision, "medium"),
    ],
)
def test_matrix_products_keep_float32_whichever_switch_was_set(allow_tf32):
    try:
        allow_tf32()
        before = product_settings()
        with devices.repeatable(torch.device("cuda")):
            assert (MATMUL.fp32_precision, MATMUL.allow_tf32) == ("ieee", False)
        assert product_settings() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        MATMUL.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.parametrize(("before", "during"), [(0, 1), (2, 2)])
def test_other_operations_repeat_or_warn_unless_the_user_is_stricter(before, during):
    torch.set_deterministic_debug_mode(before)
    try:
        with devices.repeatable(torch.device("cuda")):
            assert torch.get_deterministic_debug_mode() == during
        assert torch.get_deterministic_debug_mode() == before
    finally:
        torch.set_deterministic_debug_mode(0)


def test_a_card_without_kernels_is_no_gpu(monkeypatch):
    ones, fault = torch.ones, "CUDA error: no kernel image is available for execution"

    def ones_on_the_card(*size, device=None, **options):
        if device == "cuda" and fault:
            raise torch.AcceleratorError(f"{fault}\nCompile with TORCH_USE_CUDA_DSA.")
        return ones(*size, **options)

    monkeypatch.setattr(torch, "ones", ones_on_the_card)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.present("auto").type == "cpu"
    with pytest.raises(GenboundError, match=r"cannot compute on the GPU here \(.*no kernel image"):
        devices.require_device("cuda")
    fault = None
    assert devices.present("auto").type == "cuda"


def test_a_saved_model_is_on_the_cpu(gpu, tmp_path):
    def build():
        network = dense()
        network[0].loose = torch.ones(2, device="meta")
        return network

    path, learner = tmp_path / "model.pkl", TorchLearner(build, epochs=1)
    made = genbound.certify(learner, X, Y, method="holdout", save_model=path, progress=False)
    saved = pickle.loads(path.read_bytes())
    assert {weight.device.type for weight in made.model.network.parameters()} == {"meta"}
    tensors = [*saved.network.parameters(), saved.network[0].loose]
    assert {saved.inputs.device.type, *(tensor.device.type for tensor in tensors)} == {"cpu"}
    assert len(saved.predict(X)) == len(X)
