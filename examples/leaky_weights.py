"""A learner whose weight-based bound is vacuous, while its f-CMI bound is not.

Logistic regression's real-valued weights differ for every split, so they give every coin away.
Its predicted labels hardly change.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression

import genbound

generator = np.random.default_rng(0)
y = generator.integers(2, size=200)
X = generator.normal(size=(200, 2)) + 3 * y[:, None]

learner = LogisticRegression()  # a bare linear model's hypothesis is its coefficients
summary = genbound.measure(learner, X, y, n=7, exact=True, jobs=1, progress=False).summary()
print(f"gap  {summary.gap.mean:.3f}")
for name in ("fcmi", "cmi"):
    print(f"{name:4} {summary.bounds[name].gap:.3f}")
