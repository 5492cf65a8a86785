"""The manual's examples of a user's own training loop run, with a tiny model as the pretrained."""

import re
from pathlib import Path

import numpy as np
import pytest
import tiny_models

PAGE = Path(__file__).parents[2] / "docs" / "tasks" / "fine-tuning.md"
TEXTS = ["".join(row) for row in np.random.default_rng(0).choice(list("abcdefgh"), (16, 10))]


@pytest.mark.slow
@pytest.mark.parametrize(("example", "library"), [(0, "accelerate"), (1, "lightning")])
def test_the_example_trains_and_is_measured(example, library, tmp_path, monkeypatch, capfd):
    pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    section = PAGE.read_text().partition("## Your own training loop")[2]
    shared, *examples = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    code = shared.replace("distilbert/distilgpt2", tiny_models.gpt2(tmp_path / "gpt2").as_posix())
    namespace = {"__name__": "__main__", "texts": TEXTS}
    exec(compile(code + examples[example], PAGE.name, "exec"), namespace)
    assert "Leakage" in capfd.readouterr().out

    network = namespace["transformers"].AutoModelForCausalLM.from_pretrained(namespace["MODEL"])
    before = namespace["Losses"](network).losses(TEXTS)
    assert np.mean(namespace["fit"](TEXTS, None, 1).losses(TEXTS)) < np.mean(before)
