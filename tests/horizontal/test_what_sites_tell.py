"""What a site says in the clear of how its file is written, and questions that it must refuse."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import vfl
from tests.horizontal.sites import dealt, fit, labelled
from vfl._cli.file_parties import FileParty
from vfl._data.encoding import Numbers
from vfl._horizontal.codec import pack, unpack
from vfl._horizontal.tabular.gradients import Gradient
from vfl._horizontal.tabular.learner import TableLearner
from vfl._horizontal.tabular.noisy_scales import Histogram, Window
from vfl._horizontal.tabular.schema import Schema
from vfl_crypto.errors import ProtocolError


def told(table, party=vfl.Party):
    return TableLearner(party("site", table, "id", "y")).describe()


def with_cells(cells, rest=range(1, 61)):
    x = [*cells, *rest[len(cells) :]]
    return pd.DataFrame({"id": [f"p{at}" for at in range(60)], "x": x, "y": [0, 1] * 30})


def through_csv(table, folder, **options):
    table.to_csv(folder / "site.csv", sep=";", index=False)
    return vfl.read_table(folder / "site.csv", id="id", **options)


@pytest.mark.parametrize("cell", ["KZT 7", "7,5", "7.5"])
def test_no_few_cells_decide_what_a_site_tells_in_the_clear(cell, tmp_path):
    plain = pack(told(with_cells([])))
    for table in (with_cells([cell]), with_cells([cell] * 9)):
        assert pack(told(through_csv(table, tmp_path))) == plain
    assert pack(told(with_cells([cell]).astype(str), FileParty)) == plain


def test_nor_does_one_typed_comma_among_a_workbooks_fractions(tmp_path):
    table, book = with_cells(["7,5"], np.arange(60) / 4), openpyxl.Workbook()
    for row in [[*table], *table.to_numpy().tolist()]:
        book.active.append(row)
    book.save(tmp_path / "site.xlsx")
    assert not told(vfl.read_table(tmp_path / "site.xlsx", id="id")).decimal_commas


def test_what_most_cells_have_is_told(tmp_path):
    euros = [f"{at},5 EUR" for at in range(40)]
    many, some = (told(through_csv(with_cells(euros[:n]), tmp_path)) for n in (40, 20))
    assert (many.units, many.decimal_commas) == ({"x": "€"}, True)
    assert (some.units, some.decimal_commas) == ({"x": ""}, True)
    assert told(through_csv(with_cells([]), tmp_path, decimal=",")).decimal_commas
    assert told(through_csv(with_cells(["5%", "7%"], [""] * 60), tmp_path)).units == {"x": "%"}


@pytest.mark.parametrize(
    ("word", "settings"), [("unknown", {}), ("3", {}), ("3", {"bounds": {"x": (0, 5)}})]
)
def test_one_sites_gap_word_stays_a_value_in_the_others_rows(word, settings, tmp_path):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": generator.integers(0, 6, 600), "job": generator.choice(["cook", "unknown"], 600)}
    )
    first, *others = dealt(labelled(table, table.x - 4 + 2 * (table.job == "cook")), 3)
    sites = [through_csv(first, tmp_path, gap=[word, "-999"]), *others]
    model, pooled = fit(sites, **settings), pd.concat(sites)
    x = pooled.x.fillna(pooled.x.mean())
    jobs = pd.get_dummies(pooled.job.fillna(""))
    features = np.c_[(x - x.mean()) / x.std(ddof=0), pooled.x.isna(), jobs]
    reference = LogisticRegression(tol=1e-10).fit(features, pooled.y).predict_proba(features)
    np.testing.assert_allclose(pd.concat(map(model.predict_proba, sites)), reference, atol=1e-4)
    unknown, missing = (model.predict_proba(first[:1].assign(x=cell)) for cell in (-999, np.nan))
    assert unknown.equals(missing)


def test_a_site_refuses_questions_under_which_one_row_would_weigh_more_than_was_paid_for():
    schema = Schema([Numbers("x", 0.0, False)], np.zeros(1), np.ones(1), [0, 1, 2])
    gradient = Gradient(schema, np.zeros((2, 3, 1)), 0, 1.0)
    histogram = Histogram([Window("x", -3.0, 3.0)], "beyond")
    for question in (gradient, histogram):
        assert type(unpack(pack(question), TableLearner.queries)) is type(question)
    schema.classes, histogram.windows[0].low = [1, 1.0, 2], 4.0
    for question in (gradient, histogram):
        with pytest.raises(ProtocolError):
            unpack(pack(question), TableLearner.queries)
