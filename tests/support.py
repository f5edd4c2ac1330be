"""Made tables, plain references, and a way to run two roles against each other."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from vfl._cli.app import main
from vfl._session.session import open_session

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "tests" / "samples"


def outside_data(name):
    """A public data file that the project does not ship."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the public data file {name}, which is not part of the project")
    return path


class AnyMessage:
    """The declaration of a protocol that is tested outside any job."""

    def __contains__(self, kind):
        return True


def run_roles(guest, *hosts, n_jobs=1):
    """Call guest(channels, workers) and each host(channel, workers), and return their results."""
    results = [None] * len(hosts)

    def host(index, channel):
        channel.declare(AnyMessage())
        results[index] = hosts[index](channel, job.workers)

    with open_session("guest", n_jobs) as job:
        channels = [job.start_local(f"host{i}", partial(host, i)) for i in range(len(hosts))]
        for channel in channels:
            channel.declare(AnyMessage())
        guest_result = guest(channels, job.workers)
    return guest_result, *results


def made_table(rows=400, seed=0, strength=1.0):
    """Columns g0 and g1 are the guest's, and the rest are for hosts."""
    generator = np.random.default_rng(seed)
    values = generator.normal(size=(rows, 6)) + 0.5 * generator.normal(size=(rows, 1))
    table = pd.DataFrame(values, columns=["g0", "g1", "h0", "h1", "k0", "k1"])
    score = strength * (values @ [0.8, -0.5, 0.7, -0.3, 0.4, -0.6]) - 0.5
    table.insert(0, "y", (generator.random(rows) < expit(score)).astype(int))
    table.insert(0, "id", [f"c{row}" for row in range(rows)])
    return table


def split(table, hosts=1):
    """The guest's table in its order, then each host's in another."""
    guest = [name for name in table if name[0] in "gy"]
    prefixes = ["hk"] if hosts == 1 else ["h", "k"]
    return [table[["id", *guest]]] + [
        table[["id", *(name for name in table if name[0] in prefix)]].sample(frac=1, random_state=i)
        for i, prefix in enumerate(prefixes)
    ]


def parties_of(table, hosts=1, **options):
    guest, *others = split(table, hosts)
    return [
        vfl.Party("bank", guest, id="id", label="y", **options),
        *(
            vfl.Party(n, t, id="id", **options)
            for n, t in zip(["bureau", "telco"], others, strict=False)
        ),
    ]


def pooled(features, labels, **settings):
    model = LogisticRegression(tol=1e-10, solver="newton-cholesky", **settings)
    if labels.nunique() > 2:
        model = OneVsRestClassifier(model)
    return make_pipeline(StandardScaler(), model).fit(features, labels)


def gap_to_pooled(model, parties, table, **settings):
    """The greatest difference from pooled scikit-learn's probabilities."""
    features = table.drop(columns=["id", "y"])
    expected = pooled(features, table["y"], **settings).predict_proba(features)
    return np.abs(model.predict_proba(parties).to_numpy() - expected).max()


def fit(parties, **settings):
    return vfl.HeteroLogisticRegression(**{"n_jobs": 1, **settings}).fit(parties)


def in_one_process(estimator, parties, **settings):
    return estimator(**{"n_jobs": 1, **settings}).fit(parties)


def made_ratings(users=60, items=40, seed=0):
    """Ratings from 1 to 5 by users and items with two factors each. A third are missing."""
    generator = np.random.default_rng(seed)
    tastes, traits = generator.normal(size=(users, 2)), generator.normal(size=(items, 2))
    user, item = np.nonzero(generator.random((users, items)) < 2 / 3)
    scores = 0.7 * (tastes[user] * traits[item]).sum(axis=1) + generator.normal(3, 0.2, len(user))
    return pd.DataFrame({"user": [f"u{u}" for u in user], "item": item, "stars": scores.clip(1, 5)})


def raters(ratings, count=2, **options):
    """Each party has every count-th item."""
    return [
        vfl.Party(
            name, ratings[ratings.item % count == at], "user", "stars", item="item", **options
        )
        for at, name in enumerate(["bank", "bureau", "telco"][:count])
    ]


def cli(*arguments):
    """Run a `vfl` command in this process, and return its exit status."""
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def write_files(folder, table, hosts=1):
    """Write each party's CSV file, and return the options that name them."""
    options = []
    for name, part in zip(["bank", "bureau", "telco"], split(table, hosts), strict=False):
        part.to_csv(folder / f"{name}.csv", index=False)
        options += ["--host" if options else "--guest", folder / f"{name}.csv"]
    return options


def banks_of(table, count=3, by="g0", **options):
    """Parties with every column, whose rows are as skewed as sorting by one column makes them."""
    parts = np.array_split(table.sort_values(by).index, count)
    return [
        vfl.Party(f"bank-{at}", table.loc[rows], id="id", label="y", **options)
        for at, rows in enumerate(parts)
    ]
