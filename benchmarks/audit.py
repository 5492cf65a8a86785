"""The membership audit against SACRO-ML's online LiRA, with as many trainings."""

import logging
import tempfile
from collections.abc import Iterator

from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from sklearn.base import clone
from sklearn.metrics import roc_curve
from sklearn.model_selection import train_test_split

import genbound
from benchmarks.harness import Ratio
from benchmarks.tables import LEARNERS, TABLES, table

# The AUC of a prototype that held all scores in memory. The audit may fall 0.01 short of it.
PROTOTYPE = {
    ("adult", "forest"): 0.86,
    ("phoneme", "forest"): 0.83,
    ("digits", "forest"): 0.92,
    ("adult", "LightGBM"): 0.74,
    ("digits", "LightGBM"): 0.83,
}


def run() -> Iterator[Ratio]:
    logging.disable(logging.INFO)
    for learner in ("forest", "LightGBM"):
        for name in TABLES:
            X, y = table(name)
            summary = genbound.measure(LEARNERS[learner], X, y, progress=False).summary()
            ours = summary.audit
            theirs, found = sacroml(LEARNERS[learner], X, y, summary.to_dict()["trainings"])
            detail = (
                f"AUC {ours.auc:.3f} against {theirs:.3f}; at 1% false positives, "
                f"{ours.tpr['0.01']:.1%} of members against {found:.1%}"
            )
            case = f"{name}, {learner}: the audit's AUC"
            yield Ratio(f"{case} over SACRO-ML's", ours.auc / theirs, "> 1", detail)
            if auc := PROTOTYPE.get((name, learner)):
                target, detail = f"≥ {1 - 0.01 / auc:.3f}", f"{ours.auc:.4f} against {auc}"
                yield Ratio(f"{case} over the prototype's", ours.auc / auc, target, detail)


def sacroml(learner, X, y, trainings: int) -> tuple[float, float]:
    """The AUC, and the members found at 1%. One training is the target, and the rest shadows."""
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
    model = clone(learner).set_params(random_state=0).fit(X_train, y_train)
    target = Target(model=model, X_train=X_train, y_train=y_train, X_test=X_test, y_test=y_test)
    with tempfile.TemporaryDirectory() as out:
        attack = LIRAAttack(
            out,
            write_report=False,
            n_shadow_models=trainings - 1,
            mode="online-carlini",
            report_individual=True,
        )
        attack.attack(target)
    metrics = attack.attack_metrics[0]
    fpr, tpr, _ = roc_curve(metrics["individual"]["member"], metrics["individual"]["member_prob"])
    return metrics["AUC"], tpr[fpr <= 0.01].max()
