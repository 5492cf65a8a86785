"""Simulated tables whose true risk is known. Each function returns a table and new rows."""

import numpy as np
import pandas as pd

NEW_ROWS = 3000
START = pd.Timestamp("2020-01-01")


def frame(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(label=y)


def logistic_rows(generator, rows, weights, offset=0.0):
    X = generator.normal(size=(rows, weights.shape[-1]))
    return X, ((X * weights).sum(axis=1) + offset + generator.logistic(size=rows) > 0).astype(int)


def independent(seed):
    """Independent rows with one harmless oddity."""
    generator = np.random.default_rng(seed)
    rows, columns = int(generator.choice([60, 200, 600, 1500])), int(generator.integers(2, 12))
    weights = generator.normal(size=columns) * generator.choice([0, 0.5, 2])
    X, y = logistic_rows(generator, rows, weights, offset=generator.choice([0, -2]))
    days = pd.to_timedelta(generator.integers(20_000, size=rows), "D")
    table = frame(X, y)
    oddities = [
        lambda: table.assign(id=np.arange(rows)),
        lambda: table.assign(birth_date=START - days),
        lambda: table.sort_values("label"),
        lambda: frame((generator.choice([0, 1]) < X).astype(int), y),
        lambda: table.assign(order_id=[f"A{each}" for each in generator.permutation(rows)]),
        lambda: table.assign(date=pd.date_range(START, periods=rows).strftime("%d/%m/%Y")),
        lambda: table.sort_values("label").reset_index(drop=True),
        lambda: frame(X[:, :3].round(), y),
    ]
    return oddities[seed % len(oddities)]()


def patients(generator, count, visits, columns, noise, flips=0.0):
    """Each patient has features and a fair coin for a label, and the visits vary a little."""
    who = np.repeat(np.arange(count), visits)
    X = generator.normal(size=(count, columns))[who]
    X += noise * generator.normal(size=X.shape)
    y = generator.integers(2, size=count)[who] ^ (generator.random(len(who)) < flips)
    return frame(X, y), who


def drifting(generator, rows, columns):
    """Rows in time order. The last NEW_ROWS come just after the table ends."""
    total = rows + NEW_ROWS
    days = np.r_[np.arange(rows), rows + generator.integers(rows // 4, size=NEW_ROWS)]
    kind = generator.choice(["wandering", "turning", "rising", "moving"])
    if kind == "wandering":  # the features wander, and a coin labels each period
        path = generator.normal(size=(2 * rows, columns)).cumsum(axis=0) / np.sqrt(rows)
        X = path[days] + generator.choice([0.02, 0.2]) * generator.normal(size=(total, columns))
        return frame(X, generator.integers(2, size=rows)[days // generator.choice([15, 45])])
    if kind == "turning":  # the boundary turns
        angle = generator.uniform(0.5, 2) * days / rows
        weights = np.zeros((total, columns))
        weights[:, :2] = 6 * np.c_[np.cos(angle), np.sin(angle)]
        return frame(*logistic_rows(generator, total, weights))
    weights = 3 * np.eye(columns)[0]
    shift = generator.uniform(2, 6) * (days / rows - 0.5)
    if kind == "rising":  # the label grows more common
        return frame(*logistic_rows(generator, total, weights, offset=shift))
    X, y = logistic_rows(generator, total, weights)  # a sensor drifts
    return frame(X + shift[:, None] / 2, y)


def dependent(seed):
    """Patients or drift, which shows in an ID, a date or the order of the lines."""
    generator = np.random.default_rng(seed)
    columns, shows_in = int(generator.integers(2, 10)), seed // 2 % 3
    if seed % 2:
        rows = int(generator.choice([400, 900, 2000]))
        both = drifting(generator, rows, columns)
        table, new = both[:rows], both[rows:]
        sign = {"date": pd.date_range(START, periods=rows)} if shows_in else {"id": np.arange(rows)}
    else:
        noise, flips = generator.choice([0.02, 0.1, 0.3]), generator.choice([0, 0.1])
        visits = generator.integers(1, generator.choice([4, 12]), size=150)
        table, who = patients(generator, 150, visits, columns, noise, flips)
        new, _ = patients(generator, NEW_ROWS, 1, columns, noise)
        sign = {"patient_id" if shows_in else "mrn": generator.permutation(150)[who]}
    if shows_in == 2:
        return table, new
    return table.assign(**sign).sample(frac=1, random_state=seed).reset_index(drop=True), new
