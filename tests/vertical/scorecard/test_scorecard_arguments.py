"""A scorecard and a screening take the arguments that every model does."""

import msgspec
import numpy as np
import pytest

import vfl
from tests.support import cli, in_one_process, made_table, parties_of, write_files
from vfl._session.recording import recorded_views

TABLE = made_table(300)


def kinds_received(view):
    return {msgspec.msgpack.decode(crossing.data)["type"] for crossing in view}


def test_a_scorecard_takes_its_gradients_under_bfv(tmp_path):
    options = ["--model", "scorecard", "--bins", 3, "--gradients", "bfv", "--jobs", 1]
    job = [*write_files(tmp_path, TABLE), "--id", "id", "--label", "y", *options]
    with recorded_views() as views:
        assert cli("train", *job, "--out", tmp_path / "card") == 0
    assert "bfv/masked-sums/1" in kinds_received(views["bureau"])
    card, usual = vfl.load(tmp_path / "card"), vfl.HeteroScorecard(bins=3, n_jobs=1)
    assert card.gradients == "bfv"
    np.testing.assert_allclose(card.coef_, usual.fit(parties_of(TABLE)).coef_, atol=2e-3)


def test_a_screening_takes_its_correlations_under_bfv():
    with recorded_views() as views:
        screening = in_one_process(
            vfl.HeteroScreening, parties_of(TABLE, 2), gradients="bfv", random_state=0
        )
    assert "bfv/masked-sums/1" in kinds_received(views["bureau"])
    expected = TABLE.drop(columns=["id", "y"]).corr()
    np.testing.assert_allclose(screening.correlations_, expected, atol=1e-6)


@pytest.mark.parametrize("kind", [vfl.HeteroScorecard, vfl.HeteroScreening])
def test_an_unknown_encryption_is_refused(kind):
    with pytest.raises(vfl.Error, match="gradients must be"):
        kind(gradients="ckks").fit(parties_of(TABLE))
