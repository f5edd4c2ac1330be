"""A horizontal model does not depend on float width, dtype backend or column order at any site."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.horizontal.sites import dealt, fit, labelled, quickly, seeded_noise, slow  # noqa: F401

SETTINGS = {
    "logistic": {},
    "fm": quickly(vfl.HomoFMClassifier, 5),
    "private logistic": {"privacy": vfl.DP(20), "max_iter": 5},
    "private fm": quickly(vfl.HomoFMClassifier, 3) | {"privacy": vfl.DP(20)},
}


def random_table(generator, rows=1200):
    table = pd.DataFrame(
        {
            "rate": generator.choice([0.1, 0.2, 0.3, 0.4], rows),
            "amount": generator.lognormal(generator.uniform(-3, 9), 1, rows),
            "count": generator.poisson(3, rows),
            "flag": generator.random(rows) < 0.2,
            "coded": np.where(generator.random(rows) < 0.1, 999.9, generator.random(rows)),
            "town": generator.choice(np.array(["Oslo", "Rome", "Bern", None]), rows),
        }
    )
    score = 5 * table.rate - 0.4 * table["count"] + table.flag - (table.town == "Rome")
    return labelled(table.assign(amount=table.amount.mask(generator.random(rows) < 0.1)), score)


def in_another_form(table, generator):
    if generator.random() < 0.5:
        table = table.astype(dict.fromkeys(table.select_dtypes("float64"), np.float32))
    if backend := [None, "numpy_nullable", "pyarrow"][generator.integers(3)]:
        table = table.convert_dtypes(dtype_backend=backend)
    return table[generator.permutation(table.columns)]


@pytest.mark.filterwarnings("ignore:.*999.9 stands apart")
@pytest.mark.parametrize("name", ["logistic", "fm", "private logistic", slow("private fm")])
@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 4))])
def test_scores_are_the_same_whatever_form_each_sites_table_has(name, seed, seeded_noise):  # noqa: F811
    pytest.importorskip("pyarrow")
    generator = np.random.default_rng(seed)
    table = random_table(generator)
    expected = fit(dealt(table), **SETTINGS[name]).predict_proba(table)
    seeded_noise.clear()
    sites = [in_another_form(part, generator) for part in dealt(table)]
    if "privacy" in SETTINGS[name]:  # Which column gets which noise follows the first site.
        sites[0] = sites[0][table.columns]
    model = fit(sites, **SETTINGS[name])
    for _ in range(3):
        found = model.predict_proba(in_another_form(table, generator))
        np.testing.assert_allclose(found, expected, atol=1e-5)
