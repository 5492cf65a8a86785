"""Tiny Hugging Face models with random weights. Each function saves one, and returns its folder."""

import string

import numpy as np
import torch
import transformers

WIDTH, LIMIT = 8, 16
WORDS = ["a", "big", "cat", "dog", "fox", "old", "red", "the"]
_RANDOM = np.random.default_rng(0)
TEXTS = [" ".join(_RANDOM.choice(WORDS, 1 + row % 3)) for row in range(24)]
PIXELS = _RANDOM.integers(256, size=(24, 8, 8, 3), dtype=np.uint8)

_LAYERS = {
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "initializer_range": 0.5,
}
_VISION = _LAYERS | {"image_size": 8, "patch_size": 4}


def _saved(folder, kind, config, *readers):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kind(config).save_pretrained(folder)
    for reader in readers:
        reader.save_pretrained(folder)
    return folder


def _numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}


def bert(folder):
    vocabulary = _numbered(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=LIMIT, **_LAYERS
    )
    return _saved(folder, transformers.BertModel, config, transformers.BertTokenizer(vocabulary))


def gpt2(folder):
    """As distilgpt2 does, this model has no padding token and adds no special token."""
    vocabulary = _numbered(["<|endoftext|>", "Ġ", *string.ascii_lowercase])
    config = transformers.GPT2Config(
        vocab_size=len(vocabulary), n_positions=LIMIT, n_embd=WIDTH, n_layer=1, n_head=2
    )
    tokenizer = transformers.GPT2Tokenizer(vocabulary, merges=[], padding_side="left")
    return _saved(folder, transformers.GPT2LMHeadModel, config, tokenizer)


def t5(folder):
    """This model has a decoder, and states no token limit."""
    pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS)]
    config = transformers.T5Config(
        vocab_size=len(pieces), d_model=WIDTH, d_kv=4, d_ff=WIDTH, num_layers=1, num_heads=2
    )
    tokenizer = transformers.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0)
    return _saved(folder, transformers.T5ForConditionalGeneration, config, tokenizer)


def clip(folder):
    letters = [letter + end for letter in string.ascii_lowercase + "." for end in ("", "</w>")]
    vocabulary = _numbered(["<|startoftext|>", "<|endoftext|>", *letters])
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": LIMIT, "eos_token_id": 1}
    config = transformers.CLIPConfig(
        text_config=_LAYERS | text, vision_config=_VISION, projection_dim=4
    )
    processor = transformers.CLIPProcessor(
        transformers.CLIPImageProcessorPil(size={"shortest_edge": 8}, crop_size=8),
        transformers.CLIPTokenizer(vocabulary, merges=[]),
    )
    return _saved(folder, transformers.CLIPModel, config, processor)


def vit(folder):
    processor = transformers.ViTImageProcessorPil(size=8)
    return _saved(folder, transformers.ViTModel, transformers.ViTConfig(**_VISION), processor)


def vit_mae(folder):
    processor = transformers.ViTImageProcessorPil(size=8)
    return _saved(folder, transformers.ViTMAEModel, transformers.ViTMAEConfig(**_VISION), processor)
