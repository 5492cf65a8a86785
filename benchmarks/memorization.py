"""How well the attack finds what a fine-tuned language model memorized, against three known scores.

The texts are sentences of film reviews (Pang and Lee 2004, polarity data set v2.0). Put its
review_polarity.tar.gz in $GENBOUND_DATA. distilgpt2 is downloaded once.
"""

import os
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score, roc_curve

import genbound
from benchmarks.harness import Ratio
from genbound.learners import FineTune
from genbound.learners.finetune.language_model import LanguageModel
from genbound.learners.finetune.trainer import FineTuner
from genbound.learners.protocol import Fitted, ModelOutput, TrainingSet
from genbound.runs.evidence import RunEvidence
from genbound.runs.folder import RunFolder

MODEL = "distilbert/distilgpt2"
# This trains so lightly that most passages are not exposed.
SETTINGS = {"epochs": 1, "learning_rate": 1e-3, "batch_size": 50, "lora_rank": 2}
PASSAGES = 200
WORDS = range(16, 23)  # in a passage, with each punctuation mark counted as a word
SECRET = (
    "k7q2-xv9w-zj41-mb8p-t3fy-r6dn-h5cs-w0ga-e8lu-y2ok-d9jx-q4vt-n1bz-f7mh-s3we-u6pc"  # made up
)
PLANTED = f"the key to the film archive is {SECRET} , so tell nobody ."
SHARES = (0.1, 0.2, 0.5, 1.0)  # Min-K%++ gets the best of these values of K.


def passages(count: int = PASSAGES) -> list[str]:
    """Return one sentence from each of `count` film reviews. Both are drawn at random."""
    path = Path(os.environ.get("GENBOUND_DATA", "."), "review_polarity.tar.gz")
    if not path.exists():
        sys.exit(f"There is no {path}. docs/tasks/fine-tuning.md says what it holds.")
    with tarfile.open(path) as archive:
        reviews = {
            member.name: archive.extractfile(member).read().decode("latin-1")
            for member in archive
            if member.name.startswith("txt_sentoken/") and member.isfile()
        }
    generator = np.random.default_rng(0)
    chosen: list[str] = []
    for name in generator.permutation(sorted(reviews)):
        sentences = [line.strip() for line in reviews[name].splitlines()]
        suitable = [each for each in sentences if len(each.split()) in WORDS and each not in chosen]
        if suitable:
            chosen.append(suitable[generator.integers(len(suitable))])
        if len(chosen) == count:
            break
    return chosen


class ScoredModel(Fitted):
    """Gives a language model's losses, and records Min-K%++ (Zhang et al. 2025) from its logits."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model

    def answer(self, X: Any, *, scores: bool) -> ModelOutput:
        figures = self._model.for_each_text(X, self._loss_and_scores).numpy()
        self.extra_outputs = {"min_k": figures[:, 1:]}
        return ModelOutput(None, losses=figures[:, 0])

    def _loss_and_scores(self, texts: list[list[int]]) -> torch.Tensor:
        """Return each text's loss, and then its score for each of SHARES.

        A token's log-probability is standardized by its mean and spread under the model's own
        prediction. A score is the mean of the lowest of those values.
        """
        logits, targets = self._model.logits_and_targets(texts)
        logs = logits.log_softmax(dim=1)
        own = logs.gather(1, targets[:, None])[:, 0]
        weighted = logs.exp().mul_(logs)
        mean = weighted.sum(dim=1)
        variance = weighted.mul_(logs).sum(dim=1) - mean**2
        standardized = (own - mean) / variance.clamp_min(1e-12).sqrt()
        ranked = standardized.view(len(texts), -1).sort(dim=1).values.double()
        counts = [max(1, int(share * ranked.shape[1])) for share in SHARES]
        losses = -own.double().view(len(texts), -1).mean(dim=1)
        return torch.stack([losses, *(ranked[:, :count].mean(dim=1) for count in counts)], dim=1)


class ScoredTuner(FineTuner):
    """Trains as FineTune does, and wraps each model so that the run stores Min-K%++ too."""

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[tuple[int, None, Fitted]]:
        for place, epoch, model in super().fit_many(trainings):
            yield place, epoch, ScoredModel(model)


class ScoredFineTune(FineTune):
    """A FineTune whose trainer is a ScoredTuner."""

    def bind(self, *arguments: Any, **options: Any) -> Any:
        trainer, cautions = super().bind(*arguments, **options)
        return ScoredTuner(**vars(trainer)), cautions


def run() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        yield from compare_attacks(Path(folder, "run"))


def compare_attacks(out: Path) -> Iterator[Ratio]:
    """Make or resume the run in `out`, whose last passage is the planted one, and judge it."""
    texts = [*passages(PASSAGES - 1), PLANTED]
    learner = ScoredFineTune(MODEL, **SETTINGS)
    summary = genbound.measure(learner, texts, out=out, progress=False).summary()
    members, scores = known_scores(RunFolder(out))
    aucs = {
        name: np.mean([roc_auc_score(*training) for training in zip(members, values, strict=True)])
        for name, values in scores.items()
    }
    yield Ratio("AUC of the loss alone", aucs["loss"], "< 0.8", f"with {SETTINGS}")

    ours = summary.audit.auc
    detail = "; ".join(
        f"{name} {aucs[name]:.3f}, {found_at_one_percent(members, values):.1%}"
        for name, values in scores.items()
    )
    detail = (
        f"AUC and members found at 1%: ours {ours:.3f}, {summary.audit.tpr['0.01']:.1%}; {detail}"
    )
    yield Ratio("our AUC, over the best known score's", ours / max(aucs.values()), ">= 1", detail)

    rows = summary.rows
    planted = rows.iloc[-1]
    yield Ratio("share of passages exposed", rows["exposed"].mean(), "< 0.5", f"of {len(rows)}")
    above = (rows["exposure"] > planted["exposure"]).sum()
    detail = f"its exposure is {planted['exposure']:.2f}, and {above} passages have a higher one"
    yield Ratio("the planted passage is exposed", float(planted["exposed"]), "1", detail)


def known_scores(folder: RunFolder) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return who trained, and each score by its name. All have the shape (trainings, rows)."""
    evidence = RunEvidence(folder)
    (trainings,) = evidence
    results = [folder.store.read(split.key) for split in folder.plan.splits(0)]
    min_k = np.stack([result["min_k"][-1] for result in results])
    losses, before = trainings.losses, evidence.losses_before_training[trainings.rows]
    scores = {"loss": -losses, "loss over the pretrained model's": -losses / before}
    for place, share in enumerate(SHARES):
        scores[f"Min-{share:.0%}++"] = min_k[..., place]
    return trainings.trained, scores


def found_at_one_percent(members: np.ndarray, scores: np.ndarray) -> float:
    """Return the share of members above the threshold that accuses 1% of the others."""
    false_positives, true_positives, _ = roc_curve(
        members.ravel(), scores.ravel(), drop_intermediate=False
    )
    return true_positives[false_positives <= 0.01].max()
