"""The membership audit against SACRO-ML's online LiRA, with as many trainings."""

import logging
import tempfile
from collections.abc import Iterator

import numpy as np
from sacroml.attacks.likelihood_attack import LIRAAttack
from sacroml.attacks.target import Target
from sacroml.attacks.utils import logit
from scipy.special import expit
from scipy.stats import norm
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
            measured = genbound.measure(LEARNERS[learner], X, y, progress=False)
            ours = measured.summary().audit
            alone, theirs, found = sacroml(LEARNERS[learner], X, y, measured.evidence())
            detail = (
                f"AUC {ours.auc:.4f} against {theirs:.4f} ({alone:.4f} on its own one target); at "
                f"1% false positives, {ours.tpr['0.01']:.1%} of members against {found:.1%}"
            )
            case = f"{name}, {learner}: the audit's AUC"
            yield Ratio(f"{case} over SACRO-ML's", ours.auc / theirs, "> 1", detail)
            if auc := PROTOTYPE.get((name, learner)):
                target, detail = f"≥ {1 - 0.01 / auc:.3f}", f"{ours.auc:.4f} against {auc}"
                yield Ratio(f"{case} over the prototype's", ours.auc / auc, target, detail)


def sacroml(learner, X, y, evidence) -> tuple[float, float, float]:
    """Its AUC on one target; then its AUC, and the members found at 1%, on the run's trainings.

    One target's AUC is off by about 0.01 by chance, which can be more than the attacks differ.
    So the laws that SACRO-ML fits to its shadow models also score the audit's own targets.
    """
    train, test = train_test_split(np.arange(len(y)), test_size=0.5, random_state=0)
    model = clone(learner).set_params(random_state=0).fit(X[train], y[train])
    target = Target(model=model, X_train=X[train], y_train=y[train], X_test=X[test], y_test=y[test])
    with tempfile.TemporaryDirectory() as out:
        attack = LIRAAttack(
            out,
            write_report=False,
            n_shadow_models=evidence.trainings - 1,
            mode="online-carlini",
            report_individual=True,
        )
        attack.attack(target)
    metrics, order = attack.attack_metrics[0], np.argsort(np.append(train, test))
    each = {key: np.array(values)[order] for key, values in metrics["individual"].items()}

    def likelihood_ratio(logits, rows):
        inside, outside = (
            norm.logpdf(logits, each[f"{side}_mean"][rows], each[f"{side}_std"][rows])
            for side in ("in", "out")
        )
        return inside - outside

    np.testing.assert_allclose(likelihood_ratio(each["target_logit"], ...), each["member_prob"])
    members, guesses = [], []
    for trainings in evidence:
        own = expit(trainings.scores.log_odds.astype(float))
        guesses.append(likelihood_ratio(np.vectorize(logit)(own), trainings.rows))
        members.append(trainings.trained)
    fpr, tpr, _ = roc_curve(np.ravel(members), np.ravel(guesses))
    return metrics["AUC"], np.trapezoid(tpr, fpr), tpr[fpr <= 0.01].max()
