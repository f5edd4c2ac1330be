"""Sites that write one thing in two ways are refused, and sites that only differ are not."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.horizontal.sites import MODELS, dealt, fit, labelled, quickly, seeded_noise, slow  # noqa: F401

pytestmark = pytest.mark.usefixtures("seeded_noise")
_GENERATOR = np.random.default_rng(0)
_X = _GENERATOR.normal(size=6000)
TABLE = labelled(pd.DataFrame({"x": _X, "sex": _GENERATOR.integers(0, 2, 6000)}), _X)
PRIVATE = {"privacy": vfl.DP(1), "max_iter": 1}


def written(column, *codings, table=TABLE):
    """Two sites with each coding."""
    return [
        part.assign(**{column: part[column].map(dict(enumerate(coding)))})
        for part, coding in zip(dealt(table), codings * 2, strict=True)
    ]


@pytest.mark.parametrize("settings", [{}, slow(PRIVATE)], ids=["exact", "private"])
@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("y", [0, 1], [1, 2]),
        ("y", [0, 1], [-1, 1]),
        ("y", ["N", "Y"], ["no", "ya"]),
        ("sex", ["F", "M"], [0, 1]),
        ("sex", ["F", "M"], ["f", "m"]),
        ("sex", ["F", "M"], ["fe", "ma"]),
        ("sex", [0, 1], [1, 2]),
    ],
)
def test_two_codings_are_refused_naming_the_column(column, first, second, settings):
    with pytest.raises(vfl.Error, match=f"code .*'{column}' in two ways"):
        fit(written(column, first, second), **settings)


def test_a_factorization_machine_refuses_them_too():
    for column, first in [("y", [1, 2]), ("sex", ["F", "M"])]:
        with pytest.raises(vfl.Error, match=f"code .*'{column}' in two ways"):
            fit(written(column, first, [0, 1]), **quickly(MODELS[1]))


def test_three_classes_counted_from_0_and_from_1_are_refused():
    table = TABLE.assign(y=TABLE.y + TABLE.sex)
    with pytest.raises(vfl.Error, match=r"label 'y' in two ways.*list them in classes"):
        fit(written("y", [0, 1, 2], [1, 2, 3], table=table))


def test_amounts_at_one_site_and_bands_at_another_are_refused():
    first, *others = dealt(TABLE)
    with pytest.raises(vfl.Error, match="column 'x' in two ways: some in numbers"):
        fit([first.assign(x=np.where(first.x > 0, "high", "low")), *others])
    with pytest.raises(vfl.Error, match="column 'sex' in two ways: some in numbers"):
        fit(written("sex", "FM", [0, 1]), categories={"sex": ["F", "M"]})


@pytest.mark.parametrize("settings", [{}, PRIVATE], ids=["exact", "private"])
def test_sites_that_lack_a_class_or_have_their_own_regions_are_not_refused(settings):
    table = TABLE.assign(y=TABLE.y + TABLE.sex, kids=np.arange(6000) // 4 % 3)
    sites = [
        part.assign(region=np.where(part.sex, *regions), beds=part.kids.map(beds.__getitem__))
        for part, regions, beds in zip(
            dealt(table), ["NE", "SW", "CD", "KK"], [[1, 2, "3+"], [1, 2, 2]] * 2, strict=True
        )
    ]
    sites[0], sites[1] = sites[0].query("y > 0 and kids > 0"), sites[1].query("y < 2 and kids < 2")
    with pytest.warns(vfl.DataWarning, match="mixes numbers and words"):
        model = fit(sites, **settings)
    assert model.classes_.tolist() == [0, 1, 2]
    assert {"region=K", "region=C", "beds=1", "kids"} < set(model.coef_.index)


@pytest.mark.filterwarnings("ignore:.*is text made of digits")
def test_sites_must_write_a_number_in_one_unit():
    def in_units(*units):
        return [
            t.assign(x=t.x.map(f"{{:.2f}}{u}".format))
            for t, u in zip(dealt(TABLE[:800]), units * 2, strict=True)
        ]

    for units in [(" EUR", " USD"), ("%", "")]:
        with pytest.raises(vfl.Error, match="write column 'x' in different units"):
            fit(in_units(*units))
    model = fit(in_units(" EUR", "€"))
    assert model.predict(in_units("€", "€")[0]).notna().all()
    with pytest.raises(vfl.Error, match="'x' is written in another currency"):
        model.predict(in_units("$", "$")[0])


def test_what_the_user_lists_is_taken_as_meant():
    assert fit(written("y", [0, 1], [1, 2]), classes=[0, 1, 2]).classes_.tolist() == [0, 1, 2]
    wards = fit(written("sex", "AB", [0, 1]), categories={"sex": ["A", "B", 0, 1]})
    assert len(wards.coef_) == 5
    assert fit(written("sex", [0, 1], [1, 2]), bounds={"sex": (0, 2)}).coef_["sex"]
