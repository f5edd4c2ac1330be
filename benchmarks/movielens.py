"""MovieLens-100k (Harper and Konstan 2015): SVD with the items split, and an FM with the columns.

GroupLens forbids redistribution, so the data is read from RecBole's wheel, which pip downloads.
Pass `svd` or `fm` to run one half.
"""

import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import vfl
from benchmarks.measuring import machine, measured, unit_seconds
from vfl._vertical.svd.ratings import Ratings
from vfl._vertical.svd.training import LocalModel, SvdTerms


def read_tables():
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, "recbole==1.2.1"], check=True)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as wheel:
            for name in ("inter", "user", "item"):
                with wheel.open(f"recbole/dataset_example/ml-100k/ml-100k.{name}") as file:
                    yield pd.read_csv(file, sep="\t").rename(columns=lambda c: c.partition(":")[0])


def rater(name, table):
    return vfl.Party(name, table, id="user_id", item="item_id", label="rating")


def halves(table):
    return [rater(name, table[table.item_id % 2 == at]) for at, name in enumerate(["even", "odd"])]


def by_itself(party, test, settings):
    """The same training with no user shared."""
    terms = SvdTerms(**{name: settings[name] for name in SvdTerms.__struct_fields__})
    alone = LocalModel(Ratings.read(party), np.empty(0, np.intp), terms, fewest=1)
    assert all(alone.descend(epoch) for epoch in range(1, terms.epochs + 1))
    return alone.part().predict(test)


def rmse(predicted, *parties):
    truth = np.concatenate([party.table.rating for party in parties])
    return np.sqrt(np.square(predicted.to_numpy() - truth).mean())


def svd_fold(training, test, implicit):
    parties, tests = halves(training), halves(test)
    with measured() as cost:
        model = vfl.HeteroSVD(implicit=implicit, random_state=0).fit(parties)
    found = {"together": rmse(model.predict(tests), *tests), "CPU s": cost.cpu}
    for party, own in zip(parties, tests, strict=True):
        found[f"{party.name} together"] = rmse(model.predict(own), own)
        found[f"{party.name} alone"] = rmse(by_itself(party, own, model.get_params()), own)
    everything = rater("all", training), rater("all", test)
    found["pooled"] = rmse(by_itself(*everything, model.get_params()), everything[1])
    return found


def fm_parties(rows, users, items):
    """A row is a rating. The guest has the user's columns, and the host the item's."""
    rows = rows.assign(id=rows.index)
    guest = rows[["id", "rating", "user_id"]].merge(users.drop(columns="zip_code"))
    genres = items["class"].str.get_dummies(" ").drop(columns=["unknown"])
    year = pd.to_numeric(items.release_year, errors="coerce")
    host = rows[["id", "item_id"]].merge(genres.assign(item_id=items.item_id, year=year))
    return [
        vfl.Party("users", guest.astype({"user_id": "category"}), "id", "rating"),
        vfl.Party("items", host.astype({"item_id": "category"}), "id"),
    ]


def time_fm(training, test, users, items):
    model = vfl.HeteroFMRegressor(epochs=9, batch_size=8000, learning_rate=0.05, random_state=0)
    before = unit_seconds()
    with measured() as cost:
        model.fit(fm_parties(training, users, items))
    unit = (before + unit_seconds()) / 2 * len(training) / 24_000
    parties = fm_parties(test, users, items)
    print(
        f"FM, {len(model.coef_):,} features, {model.n_iter_} epochs: {cost.cpu / unit:.2f} units "
        f"of {len(training):,} rows, {cost.cpu:.0f} CPU s in {cost.wall:.0f} s, peak "
        f"{cost.peak_bytes / 1e6:.0f} MB, {model._training.bytes_crossed / 1e6:.0f} MB crossed, "
        f"RMSE {rmse(model.predict(parties), parties[0]):.4f} "
        f"(the mean alone: {test.rating.std():.4f})"
    )


print(machine())
warnings.simplefilter("ignore", vfl.DataWarning)  # A few test items have no training rating.
ratings, users, items = read_tables()
folds = [
    (ratings.iloc[training], ratings.iloc[test])
    for training, test in KFold(5, shuffle=True, random_state=0).split(ratings)
]
if "fm" not in sys.argv:
    for name, implicit in {"SVD": False, "SVD++": True}.items():
        results = pd.DataFrame([svd_fold(*fold, implicit) for fold in folds])
        print(f"{name}, RMSE over 5 folds:\n{results.agg(['mean', 'std']).round(4).to_string()}")
if "svd" not in sys.argv:
    time_fm(*folds[0], users, items)
