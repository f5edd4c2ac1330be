"""The same table gives the same model in any float width, dtype backend and column order."""

import numpy as np
import pytest

from tests.support import made_table
from tests.vertical.models import MODELS, every_kind, fitted, scores


def drawn(generator):
    table = made_table(600, generator.integers(1000))
    rate = generator.choice([0.1, 0.2, 0.3, 0.7], len(table))
    return table[["id", "y", "g0"]].assign(
        y=table.y | (generator.random(len(table)) < rate / 2),
        g_rate=rate,
        g_kind=np.where(table.g1 > 0, "rents", "owns"),
        h_share=np.round(table.h0, 1).mask(generator.random(len(table)) < 0.1),
        h_count=np.digitize(table.h1, [-1, 0, 1]),
        h_flag=table.k1 > 0,
    )


def single(table):
    return table.astype(dict.fromkeys(table.select_dtypes("float"), "float32"))


FORMS = {
    "float32": single,
    "float32, widened again": lambda table: single(table).astype(table.dtypes),
    "nullable": lambda table: table.convert_dtypes(),
    "nullable float32": lambda table: single(table).convert_dtypes(),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "arrow float32": lambda table: single(table).convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda table: table.astype(object),
    "category": lambda table: table.astype({"g_kind": "category", "h_count": "int8"}),
}


def shuffled(table, generator):
    return table[generator.permutation(table.columns)]


@pytest.mark.parametrize("kind", every_kind("linear"))
def test_a_fitted_model_scores_every_form_alike(kind):
    generator = np.random.default_rng(list(MODELS).index(kind))
    table = drawn(generator)
    model, rows = fitted(kind, table), table[:60]
    expected = scores(model, rows)
    for name, form in FORMS.items():
        found = scores(model, shuffled(form(rows), generator))
        np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("kind", every_kind("linear"))
def test_training_on_another_form_gives_the_same_model(kind):
    generator = np.random.default_rng(100 + list(MODELS).index(kind))
    table = drawn(generator)
    expected = scores(fitted(kind, table), table)
    for name in ["float32, widened again", "arrow float32"]:
        found = scores(fitted(kind, shuffled(FORMS[name](table), generator)), table)
        np.testing.assert_allclose(found, expected, atol=2e-3, err_msg=name)
