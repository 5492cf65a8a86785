"""Evidence of two classes, built by hand from each row's log-odds of the class 1."""

import numpy as np
import pandas as pd
from scipy.special import expit

from genbound.evidence import Evidence, Scores, Trainings
from genbound.evidence.loss import Loss
from genbound.findings.question import AnalysisOptions
from genbound.findings.summary import analyse, findings_of


def evidence_of(labels, log_odds, trained, groups=None):
    """A `trained` of one dimension makes this the evidence of one given model."""
    members = trained if trained.ndim == 1 else None
    trained, rows = np.atleast_2d(trained), np.arange(len(labels))
    log_odds = np.broadcast_to(log_odds, trained.shape)
    columns = expit(np.stack([-log_odds, log_odds], axis=2))
    own = np.where(labels == 1, log_odds, -log_odds)
    arrays = (own, columns.max(axis=2), (columns**2).sum(axis=2), columns)
    batch = Trainings(
        rows=rows,
        units=rows if groups is None else groups,
        blocks=(len(trained),),
        trained=trained,
        losses=1.0 * (own < 0),
        labels=labels,
        predictions=(log_odds > 0).astype(int),
        scores=Scores(False, *(each.astype(np.float32) for each in arrays)),
    )
    return Evidence(
        ids=pd.RangeIndex(len(labels)),
        loss=Loss("zero_one"),
        baseline_losses=1.0 * (labels != np.bincount(labels).argmax()),
        batches=[batch],
        classes=[0, 1],
        labels=labels,
        groups=groups,
        members=members,
    )


def analysed(evidence, slices=None):
    """Return the results, without the finding on labels, which needs many trainings."""
    options = AnalysisOptions(slices=None if slices is None else pd.DataFrame(slices))
    results = analyse(evidence, options)
    results.skipped["labels"] = "It is not tested here."
    return results


def finding(results, topic):
    return next(each for each in findings_of(results) if each.topic == topic)


def drawn(generator, rows, share=0.3, distance=1.0):
    """Return labels, and log-odds that are normal about ±distance."""
    labels = (generator.random(rows) < share).astype(int)
    return labels, generator.normal(size=rows) + distance * (2 * labels - 1)


def tenths(generator, rows):
    """Return ten splits, each of which holds out another tenth of the rows."""
    return generator.permutation(rows) % 10 != np.arange(10)[:, None]
