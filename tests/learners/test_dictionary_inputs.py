"""A network takes a dictionary of tensors, and trains as it would on the same numbers alone."""

import numpy as np
import pytest
import torch
from torch import nn

import genbound
from genbound import GenboundError
from genbound.data.source import as_dataset
from genbound.learners import TorchLearner
from genbound.learners.resolve import resolve_learner

ROWS = 24
_RANDOM = torch.Generator().manual_seed(0)
X = {
    "words": torch.randint(3000, (ROWS, 3), generator=_RANDOM),
    "mask": torch.rand(ROWS, 3, generator=_RANDOM) < 0.7,
    "grid": torch.randn(ROWS, 2, 2, generator=_RANDOM),
}
Y = (X["grid"][:, 0, 0] > 0).long().numpy()
SIDE_BY_SIDE = torch.cat([X["words"], X["mask"], X["grid"].flatten(1)], dim=1).numpy()
SMALL = {"supersamples": 1, "splits": 2, "jobs": 1, "progress": False}


class ByKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(3000, 2)
        self.last = nn.Linear(6, 2)

    def forward(self, words, mask, grid):
        assert (words.dtype, mask.dtype, grid.shape[1:]) == (torch.int64, torch.bool, (2, 2))
        text = (self.embedding(words) * mask[..., None]).sum(dim=1)
        return self.last(torch.cat([text, grid.flatten(1)], dim=1))


class OneDictionary(ByKeyword):
    def forward(self, batch):
        return super().forward(**batch)


class OneTensor(ByKeyword):
    def forward(self, rows):
        grid = rows[:, 6:].reshape(-1, 2, 2)
        return super().forward(rows[:, :3].long(), rows[:, 3:6].bool(), grid)


def trained(build, features, labels=Y):
    dataset = as_dataset(features, labels, task=None)
    trainer = resolve_learner(TorchLearner(build, epochs=3, batch_size=8), dataset).learner
    return trainer.fit(dataset.X, dataset.y, seed=1)


def item(row):
    return {name: tensor[row] for name, tensor in X.items()}


class Items(torch.utils.data.Dataset):
    def __init__(self, get):
        self.get = get

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return self.get(row)


@pytest.mark.parametrize("build", [ByKeyword, OneDictionary])
@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (Items(lambda row: (item(row), Y[row])), None),
        (Items(lambda row: item(row) | {"labels": Y[row]}), None),
    ],
    ids=["dictionary", "pairs", "items with labels"],
)
def test_a_dictionary_trains_as_the_same_numbers_in_one_tensor(build, data):
    expected = trained(OneTensor, SIDE_BY_SIDE).scores(SIDE_BY_SIDE)
    np.testing.assert_allclose(trained(build, *data).scores(X), expected, atol=1e-6)


def test_a_run_gives_the_figures_of_one_tensor():
    runs = [
        genbound.measure(TorchLearner(build, epochs=3), features, Y, loss="brier", **SMALL)
        for build, features in [(ByKeyword, X), (OneTensor, SIDE_BY_SIDE)]
    ]
    ours, expected = (run.summary().heldout_loss.mean for run in runs)
    assert ours == pytest.approx(expected, abs=1e-5)


def test_the_trained_network_can_still_be_called_by_keyword():
    model = trained(ByKeyword, X)
    direct = model.network(**X).softmax(dim=1).detach().numpy()
    np.testing.assert_allclose(direct, model.scores(X), atol=1e-6)


def test_whole_numbers_stay_exact_in_a_network_of_16_bits():
    seen = []

    class Watching(ByKeyword):
        def forward(self, words, mask, grid):
            seen.append(words)
            return super().forward(words, mask, grid)

    trained(lambda: Watching().bfloat16(), X).predict(X)
    assert torch.equal(seen[-1], X["words"])


@pytest.mark.slow
def test_a_tokenizers_output_reaches_a_hugging_face_model(tmp_path):
    import tiny_models
    import transformers

    folder = tiny_models.bert(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = tokenizer(tiny_models.TEXTS, padding=True, return_tensors="pt")
    config = transformers.AutoConfig.from_pretrained(folder)
    model = trained(lambda: transformers.BertForSequenceClassification(config), tokens)
    direct = model.network(**tokens).logits.softmax(dim=1).detach().numpy()
    np.testing.assert_allclose(model.scores(tokens), direct, atol=1e-6)


def test_the_holdout_method_certifies_a_model_that_takes_dictionaries():
    learner = TorchLearner(ByKeyword, epochs=2)
    certificate = genbound.certify(learner, X, Y, method="holdout", progress=False)
    assert certificate.model.predict(X).shape == (ROWS,)
    with pytest.raises(GenboundError, match="Use the holdout method"):
        genbound.certify(learner, X, Y, progress=False)


def test_a_run_does_not_resume_with_renamed_tensors(tmp_path):
    class AnyNames(nn.Linear):
        def forward(self, batch):
            return super().forward(*batch.values())

    learner = TorchLearner(lambda: AnyNames(10, 2), epochs=1)
    genbound.measure(learner, {"a": SIDE_BY_SIDE}, Y, out=tmp_path / "run", **SMALL)
    with pytest.raises(GenboundError, match="inputs"):
        genbound.measure(learner, {"b": SIDE_BY_SIDE}, Y, out=tmp_path / "run", **SMALL)


def test_new_rows_of_another_shape_are_refused():
    with pytest.raises(GenboundError, match="same names, types and shapes"):
        trained(ByKeyword, X).predict(X | {"grid": X["grid"].flatten(1)})


@pytest.mark.parametrize(
    ("learner", "features", "message"),
    [
        (ByKeyword, X | {"mask": X["mask"][:5]}, "lengths"),
        (ByKeyword, X | {"words": ["a"] * ROWS}, "'words' is not a tensor of numbers"),
        (ByKeyword, X | {"words": [[1], [1, 2]] * (ROWS // 2)}, "pad its rows"),
        (ByKeyword, X | {"words": X["words"] + 2**24}, "would be rounded"),
        (ByKeyword, X | {"other": X["mask"]}, "forward takes words, mask, grid"),
        (TorchLearner(ByKeyword, augment=torch.neg), X, "Augment in the network's forward"),
        ("tabular-net", X, "tabular-net cannot take"),
        ("forest", X, "only a network takes"),
    ],
)
def test_what_cannot_work_is_refused(learner, features, message):
    with pytest.raises(GenboundError, match=message):
        genbound.measure(learner, features, Y, **SMALL)
