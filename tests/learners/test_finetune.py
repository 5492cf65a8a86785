"""Fine-tuning, on tiny models with random weights. Nothing is downloaded."""

import json
import math
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny_models
import torch
import transformers
from tiny_models import LIMIT, TEXTS

import genbound
from genbound import GenboundError
from genbound.data.source import as_dataset
from genbound.learners import FineTune
from genbound.learners.finetune import pretrained, texts
from genbound.learners.torch import devices

X = np.array(TEXTS, dtype=object)
Y = np.array(["pet" if "cat" in text or "dog" in text else "other" for text in TEXTS])
# These are all different, and short enough for the tiny model, which has a token for each letter.
LETTERS = ["".join(row) for row in np.random.default_rng(0).choice(list("abcdefgh"), (40, 10))]
QUIET = {"jobs": 1, "progress": False}
SMALL = {"supersamples": 1, "splits": 2, **QUIET}


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return tiny_models.gpt2(tmp_path_factory.mktemp("gpt2"))


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_models.bert(tmp_path_factory.mktemp("bert"))


def trainer_for(folder, features=X, labels=None, **settings):
    dataset = as_dataset(features, labels, task=None, unpack=False, labels_optional=True)
    return FineTune(folder, **settings).bind(dataset)[0]


def changed_copy(folder, place, **config):
    """Return a copy of a model's folder, with other values in its config.json."""
    copy = shutil.copytree(folder, place / "copy")
    values = json.loads((copy / "config.json").read_text()) | config
    (copy / "config.json").write_text(json.dumps(values))
    return copy


def framed(folder, text, limit=LIMIT):
    """Return a text's tokens between the tiny GPT-2's start and end token, which are both 0."""
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
    return [0, *tokens, 0][: limit + 1]


def own_loss(network, tokens):
    """Return the mean loss on one text, from the network's logits for every position."""
    tokens = torch.tensor(tokens)
    with torch.no_grad():
        chances = network(tokens[None, :-1]).logits[0].log_softmax(dim=1)
    return -chances[range(len(chances)), tokens[1:]].mean().item()


def test_the_loss_is_the_mean_negative_log_likelihood_of_each_text_alone(gpt2):
    rows = [*TEXTS[:6], "", "a" * 40]
    network = transformers.AutoModelForCausalLM.from_pretrained(gpt2)
    expected = [own_loss(network, framed(gpt2, text)) for text in rows]
    trainer = trainer_for(gpt2)
    np.testing.assert_allclose(trainer.losses_before_training(rows), expected, rtol=1e-6)
    assert trainer.loss_scale == math.log(28)


def test_a_text_that_spells_a_special_token_stays_a_text(gpt2):
    model = trainer_for(gpt2, learning_rate=0).fit(X, None, seed=0)
    assert model.tokens(["<|endoftext|>"]) == model.tokens(["endoftext"])  # It has only letters.


@pytest.mark.parametrize("tokens_in_a_pass", [1024, 20])
def test_the_steps_are_those_of_hugging_faces_trainer(
    gpt2, tmp_path, monkeypatch, tokens_in_a_pass
):
    monkeypatch.setattr(texts, "TOKENS_IN_A_PASS", tokens_in_a_pass)
    # With one batch and no dropout, nothing is random.
    folder = changed_copy(gpt2, tmp_path, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    rows = [framed(folder, text) for text in TEXTS]
    width = max(map(len, rows))
    items = [
        {"input_ids": row + [0] * (width - len(row)), "labels": row + [-100] * (width - len(row))}
        for row in rows
    ]
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    arguments = transformers.TrainingArguments(
        tmp_path / "out",
        num_train_epochs=4,
        learning_rate=0.01,
        per_device_train_batch_size=len(rows),
        save_strategy="no",
        use_cpu=True,
    )
    before = [own_loss(network.eval(), row) for row in rows]
    transformers.Trainer(network, arguments, train_dataset=items).train()
    expected = [own_loss(network.eval(), row) for row in rows]

    trainer = trainer_for(folder, epochs=4, learning_rate=0.01, batch_size=len(rows))
    np.testing.assert_allclose(trainer.fit(X, None, seed=0).losses(X), expected, rtol=1e-4)
    assert np.mean(expected) < np.mean(before) - 0.05


@pytest.mark.parametrize("lora_rank", [None, 2])
@pytest.mark.parametrize("labels", [None, Y], ids=["language model", "classifier"])
def test_a_training_depends_on_its_rows_and_its_seed_alone(gpt2, labels, lora_rank):
    trainer = trainer_for(gpt2, X, labels, learning_rate=0.01, lora_rank=lora_rank)

    def outputs(seed):
        model = trainer.fit(X, labels, seed=seed)
        return model.losses(X) if labels is None else model.scores(X)

    first, other = outputs(1), outputs(2)
    np.testing.assert_array_equal(outputs(1), first)
    pretrained.read_network.cache_clear()  # as in another worker
    torch.rand(1)
    np.testing.assert_array_equal(outputs(1), first)
    assert not np.array_equal(first, other)


def test_the_weights_are_read_once(gpt2, monkeypatch):
    pretrained.read_network.cache_clear()
    read, calls = transformers.AutoModelForCausalLM.from_pretrained, []
    monkeypatch.setattr(
        transformers.AutoModelForCausalLM,
        "from_pretrained",
        lambda *arguments, **options: calls.append(options) or read(*arguments, **options),
    )
    genbound.measure(FineTune(gpt2), LETTERS, **SMALL)
    assert [(call["trust_remote_code"], call["use_safetensors"]) for call in calls] == [
        (False, True)
    ]


@pytest.mark.parametrize("labels", [None, Y], ids=["language model", "classifier"])
def test_lora_changes_no_pretrained_weight(gpt2, labels):
    model = trainer_for(gpt2, X, labels, learning_rate=0.01, lora_rank=2).fit(X, labels, seed=0)
    original = transformers.AutoModel.from_pretrained(gpt2).state_dict()
    body = {
        name.replace(".base_layer", ""): weight
        for name, weight in model.network.base_model.state_dict().items()
    }
    assert all(torch.equal(body[name], weight) for name, weight in original.items())
    adapters = [weight for name, weight in body.items() if "lora_B" in name]
    assert len(adapters) == 4  # GPT-2 has four linear layers in a block.
    assert all(weight.shape[1] == 2 and weight.any() for weight in adapters)
    if labels is not None:
        assert model.network.score.weight.requires_grad


def test_a_classifier_starts_from_the_pretrained_body_under_a_new_head(bert):
    trainer = trainer_for(bert, X, Y, learning_rate=0)
    first, second = (trainer.fit(X, Y, seed=seed).network for seed in (1, 2))
    original = transformers.AutoModel.from_pretrained(bert).state_dict()
    assert all(torch.equal(first.bert.state_dict()[name], original[name]) for name in original)
    assert not torch.equal(first.classifier.weight, second.classifier.weight)


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_a_classifier_learns_and_gives_its_networks_probabilities(name, request):
    folder = request.getfixturevalue(name)
    labels = np.array(["short", "middle", "long"])[np.arange(len(X)) % 3]  # the number of words
    trainer = trainer_for(folder, X, labels, epochs=80, learning_rate=0.02, batch_size=24)
    model = pickle.loads(pickle.dumps(trainer.fit(X, labels, seed=0)))
    assert np.mean(model.predict(X) == labels) > 0.8
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        alone = [model.network(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS]
    np.testing.assert_allclose(model.scores(X), torch.cat(alone).softmax(dim=1), atol=1e-5)
    assert list(model.classes) == ["long", "middle", "short"]
    np.testing.assert_allclose(model.scores(["", None]).sum(axis=1), 1)


@pytest.mark.slow
def test_a_model_that_memorizes_leaks_and_one_that_does_not_train_does_not(gpt2):
    leaky = genbound.measure(FineTune(gpt2, epochs=30, learning_rate=0.03), LETTERS, **QUIET)
    assert leaky.summary().audit.auc > 0.8
    still = genbound.measure(FineTune(gpt2, learning_rate=0), LETTERS, **QUIET).summary()
    low, high = still.audit.interval
    assert low <= 0.5 <= high
    assert not still.rows["exposed"].any()


@pytest.mark.slow
def test_the_command_line_fine_tunes_with_settings_and_says_what_was_cut(gpt2, cli, tmp_path):
    rows = [{"text": text[: 4 + row % 2 * 6]} for row, text in enumerate(LETTERS)]
    (tmp_path / "texts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    learner = f"finetune:{gpt2},max_length=4,learning-rate=1e-2"
    outcome = cli("measure", "texts.jsonl", "--learner", learner, "--epochs", 1, "--out", "run")
    assert outcome.code == 0, outcome.err
    assert "Cut 20 of the 40 texts after 4 tokens" in " ".join(outcome.out.split())
    summary = genbound.load(tmp_path / "run").summary().to_dict()
    assert summary["trainings"] == 20
    page = (tmp_path / "run" / "rows.html").read_text()
    assert "epochs=1, learning_rate=0.01, batch_size=8, max_length=4" in page
    assert "trained beforehand" in page


def test_the_fingerprint_covers_the_settings_and_the_weights_but_not_the_folder(gpt2, tmp_path):
    usual = trainer_for(gpt2).describe()
    copy = shutil.copytree(gpt2, tmp_path / "copy")
    assert trainer_for(copy).describe() == usual
    for name in ("epochs", "learning_rate", "batch_size", "max_length", "lora_rank"):
        assert trainer_for(gpt2, **{name: 3}).describe() != usual

    stale = trainer_for(copy)
    network = transformers.AutoModelForCausalLM.from_pretrained(gpt2)
    network.transformer.ln_f.bias.data += 1
    network.save_pretrained(copy)
    assert trainer_for(copy).describe() != usual
    with pytest.raises(GenboundError, match="not those with which this work began"):
        stale.fit(X, None, seed=0)


def test_losses_are_comparable_only_with_one_vocabulary_and_limit(gpt2, tmp_path):
    usual = trainer_for(gpt2).loss_space
    assert trainer_for(gpt2, lora_rank=2).loss_space == usual
    assert trainer_for(gpt2, max_length=3).loss_space != usual
    folder = changed_copy(gpt2, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["cat"])
    tokenizer.save_pretrained(folder)
    assert trainer_for(folder).loss_space != usual


def test_a_classifier_is_measured_and_certified(bert):
    summary = genbound.measure(FineTune(bert), X, Y, loss="brier", **SMALL).summary()
    assert 0 < summary.heldout_loss.mean < 1
    certificate = genbound.certify(FineTune(bert, lora_rank=2), X, Y, progress=False)
    assert set(certificate.model.predict(TEXTS)) <= set(Y)


def test_the_column_of_texts_is_found_among_others(gpt2):
    rows = [f"{text} {letters}" for text, letters in zip(TEXTS, LETTERS, strict=False)]
    table = pd.DataFrame({"year": range(24), "source": ["a", "b"] * 12, "body": [None, *rows[1:]]})
    trainer = trainer_for(gpt2, table)
    expected = trainer_for(gpt2).losses_before_training(["", *rows[1:]])
    np.testing.assert_array_equal(trainer.losses_before_training(table), expected)
    notes = " ".join(trainer.notes(table))
    assert "only the column 'body'" in notes
    assert "1 row with an empty or missing text" in notes
    assert trainer_for(gpt2).notes(X) == []


def test_a_worker_needs_less_memory_with_lora(gpt2):
    weights = transformers.AutoModelForCausalLM.from_pretrained(gpt2).num_parameters()
    saved = trainer_for(gpt2).worker_memory - trainer_for(gpt2, lora_rank=1).worker_memory
    assert saved == 3 * 4 * weights  # a gradient and two averages, of four bytes each


def test_one_worker_trains_on_a_gpu(gpt2, monkeypatch):
    trainer = trainer_for(gpt2)
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    assert (trainer.max_workers, replace(trainer, device="cpu").max_workers) == (1, None)
    moves = []
    monkeypatch.setattr(transformers.GPT2LMHeadModel, "to", lambda _, place: moves.append(place))
    trainer.fit(X, None, seed=0)
    assert moves == [torch.device("cuda")]


def test_a_comma_in_a_folders_name_is_no_setting():
    assert FineTune.from_text("finetune:a,b/c,epochs=3") == FineTune("a,b/c", epochs=3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("finetune:", "Give its name"),
        ("finetune:gpt2,rank=8", "Cannot read the setting 'rank=8'"),
        ("finetune:gpt2,epochs=1.5", "Cannot read the setting"),
        ("finetune:gpt2,lora_rank=0", "lora_rank= is 0"),
        ("finetune:gpt2,learning_rate=nan", "learning_rate= is nan"),
    ],
)
def test_bad_settings_are_refused(text, message):
    with pytest.raises(GenboundError, match=message):
        FineTune.from_text(text)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.ones((24, 3)), None, "one text for each row"),
        (np.column_stack([X, X]), None, "one text for each row"),
        (pd.DataFrame({"a": range(24)}), None, "needs a column of texts"),
        (pd.DataFrame({"a": X, "b": X}), None, "one column of texts"),
        (X, np.linspace(0, 1, 24), "taken for regression"),
    ],
)
def test_data_that_is_no_column_of_texts_is_refused(gpt2, features, labels, message):
    with pytest.raises(GenboundError, match=message):
        genbound.measure(FineTune(gpt2), features, labels, **SMALL)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"max_length": LIMIT + 1}, {}, f"reads at most {LIMIT} tokens"),
        ({"learning_rate": 1e30}, {}, "diverged"),
        ({}, {"checkpoints": [1]}, "takes no checkpoints"),
    ],
)
def test_a_training_that_cannot_work_is_refused(gpt2, settings, options, message):
    with pytest.raises(GenboundError, match=message):
        genbound.measure(FineTune(gpt2, **settings), LETTERS, **options, **SMALL)


def test_a_model_that_sees_the_next_token_is_no_language_model(bert, tmp_path):
    folder = changed_copy(bert, tmp_path)
    transformers.BertForMaskedLM(transformers.AutoConfig.from_pretrained(bert)).save_pretrained(
        folder
    )
    transformers.AutoTokenizer.from_pretrained(bert, eos_token="[SEP]").save_pretrained(folder)
    for model in (folder, tiny_models.t5(tmp_path / "t5")):
        with pytest.raises(GenboundError, match="not a causal language model"):
            trainer_for(model).losses_before_training(X)


@pytest.mark.parametrize("removed", ["tokenizer*", "tokenizer.json"])
def test_a_folder_without_its_tokenizer_is_refused(gpt2, tmp_path, removed):
    folder = changed_copy(gpt2, tmp_path)
    for path in folder.glob(removed):
        path.unlink()
    with pytest.raises(GenboundError, match="has no tokenizer"):
        trainer_for(folder)


@pytest.mark.parametrize("labels", [None, Y], ids=["language model", "classifier"])
def test_missing_weights_are_not_drawn_at_random(gpt2, tmp_path, labels):
    with pytest.raises(GenboundError, match="lacks weights"):
        trainer_for(changed_copy(gpt2, tmp_path, n_layer=2), X, labels).fit(X, labels, seed=0)


def test_a_missing_folder_and_an_adapter_are_refused(gpt2, tmp_path):
    with pytest.raises(GenboundError, match="There is no folder"):
        trainer_for(tmp_path / "absent")
    folder = changed_copy(gpt2, tmp_path)
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(GenboundError, match="holds an adapter"):
        trainer_for(folder)


def test_code_that_comes_with_a_model_is_never_run(gpt2, tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    folder = changed_copy(gpt2, tmp_path, model_type="own", auto_map=classes)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(GenboundError, match="custom code"):
        trainer_for(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_naming_the_learner_loads_no_pytorch():
    code = "import sys, genbound; genbound.learners.FineTune('a'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
