"""A PyTorch data set is read into arrays, or refused with a message that names the item."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from genbound.data.torch_data import from_torch_dataset, is_torch_dataset
from genbound.errors import GenboundError

torch = pytest.importorskip("torch")
TensorDataset = torch.utils.data.TensorDataset

PIXELS = np.random.default_rng(0).integers(0, 256, (10, 5, 4, 3), dtype=np.uint8)
TENSORS = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)
LABELS = torch.arange(10) % 2


class Items(torch.utils.data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 10

    def __getitem__(self, row):
        return self.item(row)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(TENSORS, LABELS, strict=True)


@pytest.mark.parametrize(
    "inputs", [TENSORS, PIXELS, [Image.fromarray(image) for image in PIXELS]], ids=type
)
def test_8_bit_images(inputs):
    data = from_torch_dataset(Items(lambda row: (inputs[row], LABELS[row])))
    assert data.X.dtype == np.uint8
    assert np.array_equal(data.X, PIXELS)
    assert (list(data.y), data.classes, data.cautions) == (LABELS.tolist(), (0, 1), ())


def test_pil_images_of_several_modes_and_sizes():
    images = [Image.new("L", (4, 4), 9)] * 9 + [Image.new("RGBA", (7, 3), (9, 9, 9, 255))]
    data = from_torch_dataset(Items(lambda row: (images[row], "ab"[row % 2])))
    assert np.array_equal(data.X, np.full((10, 4, 4, 3), 9))


def test_pil_images_keep_their_transparency_but_are_not_turned(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn
    grey = np.arange(20, dtype=np.uint8).reshape(5, 4)
    Image.fromarray(grey).save(tmp_path / "a.png", exif=exif, transparency=0)
    with Image.open(tmp_path / "a.png") as image:
        data = from_torch_dataset(Items(lambda row: (image, row % 2)))
        assert "exif" in image.info
    assert np.array_equal(data.X[0, ..., 0], np.where(grey == 0, 255, grey))


@pytest.mark.parametrize("inputs", [TENSORS / 255, TENSORS / 64 - 2, TENSORS.bfloat16()])
def test_floats_keep_their_scale(inputs):
    data = from_torch_dataset(TensorDataset(inputs, LABELS))
    assert data.X.dtype == np.float32
    assert np.array_equal(data.X, inputs.float().permute(0, 2, 3, 1).numpy())


def test_a_table_with_gaps_for_regression():
    table = torch.arange(30.0).reshape(10, 3)
    table[0, 0] = torch.nan
    y = torch.linspace(0, 1, 10, dtype=torch.float64)[:, None]
    data = from_torch_dataset(TensorDataset(table.requires_grad_(), y), task="regression")
    np.testing.assert_array_equal(data.X, table.detach().numpy())
    assert (list(data.targets), data.cautions) == (y[:, 0].tolist(), ())


def test_token_numbers_and_text_stay_as_they_are():
    tokens = torch.arange(30).reshape(10, 3) + 2**40
    assert np.array_equal(from_torch_dataset(TensorDataset(tokens, LABELS)).X, tokens.numpy())
    texts = from_torch_dataset(Items(lambda row: ("x" * row, row % 2))).X
    assert [(type(text), text) for text in texts] == [(str, "x" * row) for row in range(10)]


def test_a_truncated_image_is_named(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "a.bmp")
    (tmp_path / "a.bmp").write_bytes((tmp_path / "a.bmp").read_bytes()[:-20])
    with Image.open(tmp_path / "a.bmp") as image, pytest.raises(GenboundError, match="item 0"):
        from_torch_dataset(Items(lambda row: (image, row % 2)))


def test_a_random_transform_gets_a_caution():
    random = np.random.default_rng(0)
    flipped = Items(lambda row: (TENSORS[row].flip(2 if random.random() < 0.2 else ()), row % 2))
    (caution,) = from_torch_dataset(flipped).cautions
    assert (caution.name, caution.doubts_guarantee) == ("random_transform", True)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Stream(), "stream"),
        (torch.utils.data.DataLoader(TensorDataset(TENSORS, LABELS)), "loader.dataset"),
        (TensorDataset(TENSORS[:0], LABELS[:0]), "empty"),
        (TensorDataset(TENSORS), "tuple of 1"),
        (TensorDataset(TENSORS, torch.eye(10)), "argmax"),
        (TensorDataset(TENSORS, torch.ones(10, 3)), "multi-label"),
        (Items(lambda row: {"image": TENSORS[row], "label": 0}), "is a dict"),
        (Items(lambda row: ((TENSORS[row], torch.zeros(2)), 0)), "item 0 is a tuple"),
        (Items(lambda row: (torch.zeros(1 + row), 0)), r"item 1 is float32 \(2,\)"),
        (Items(lambda row: (TENSORS[row] / 255 if row else TENSORS[0], 0)), "item 0 is uint8"),
        (Items(lambda row: (TENSORS[:7][row], 0)), "item 7.*IndexError"),
    ],
)
def test_clear_errors(dataset, message):
    assert is_torch_dataset(dataset)
    with pytest.raises(GenboundError, match=message):
        from_torch_dataset(dataset)


@pytest.mark.slow
def test_asking_does_not_load_pytorch():
    code = (
        "import sys; from genbound.data.torch_data import is_torch_dataset; "
        "print(is_torch_dataset([]), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"False"]
    assert not is_torch_dataset(TENSORS)
