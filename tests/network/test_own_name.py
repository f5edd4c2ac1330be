"""With a remote peer, a party goes by the name that it was given by `vfl init`."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import made_table, split

pytestmark = pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning", "ignore::vfl.DataWarning")
TABLE = made_table(200).assign(g_years=lambda table: 1 + table.index % 3)
GUEST, HOST = split(TABLE)
FILES = ["--guest", "extract.csv", "--host", "bureau:customers", "--jobs", 1]
TRAIN = ["train", *FILES, "--id", "id", "--label", "y", "--model", "linear", "--gradients", "bfv"]


@pytest.fixture
def remote(bank, bureau):
    GUEST.to_csv(bank.folder / "extract.csv", index=False)
    with bureau.server(customers=HOST) as server:
        yield bank.connect(bureau, server.port)


def guest(name):
    return vfl.Party(name, GUEST, id="id", label="y")


def test_the_command_trains_under_the_partys_name_and_python_scores(bank, remote):
    assert bank.cli(*TRAIN, "--out", "model", "--drop", "extract=g1") == 0
    model = vfl.load(bank.folder / "model").set_params(n_jobs=1)
    assert list(model.coef_.index) == [("bank", "g0"), ("bank", "g_years")]
    assert list(model.disclosures_) == ["bank", "bureau"]
    assert model.predict([guest("bank"), remote]).notna().all()


def test_a_model_under_its_files_name_scores_under_either_name(bank, remote):
    model = vfl.HeteroPoissonRegression(exposure="g_years", gradients="bfv", n_jobs=1)
    expected = model.fit([guest("extract"), remote]).predict([guest("extract"), remote])
    model.save(bank.folder / "model")
    model = vfl.load(bank.folder / "model").set_params(n_jobs=1)
    np.testing.assert_allclose(model.predict([guest("bank"), remote]), expected, rtol=1e-5)
    assert bank.cli("predict", "model", *FILES, "--out", "scores.csv") == 0
    np.testing.assert_allclose(pd.read_csv(bank.folder / "scores.csv")["score"], expected, 1e-5)
    vfl.write_report(model, bank.folder / "report.html", [guest("bank"), remote])
    with pytest.raises(vfl.Error, match="needs parties of those names"):
        model.predict([guest("telco"), remote])


@pytest.mark.full_size
def test_its_summary_and_its_scorer_take_the_partys_name_too(remote):
    model = vfl.HeteroLinearRegression(gradients="bfv", n_jobs=1).fit([guest("extract"), remote])
    assert model.summary([guest("bank"), remote])["std_error"].notna().all()
    expected = model.predict([guest("extract"), remote])
    vfl.prepare(remote, unsafe_linkable_days=1, n_jobs=1)
    with model.scorer([remote]) as scorer:
        np.testing.assert_allclose(scorer.predict(guest("bank")), expected, atol=1e-5)


@pytest.mark.full_size
def test_a_screening_under_its_files_name_still_selects(bank, remote):
    screening = vfl.HeteroScreening(bins=3, n_jobs=1).fit([guest("extract"), remote])
    screening.save(bank.folder / "screening")
    assert bank.cli(*TRAIN, "--select", "screening", "--out", "model") == 0
    selected = screening.columns_.loc["extract"].query("selected").index
    assert list(vfl.load(bank.folder / "model").coef_["bank"].index) == list(selected)


def test_align_still_names_its_output_after_the_file(bank, remote):
    assert bank.cli("align", *FILES, "--id", "id", "--out", "aligned") == 0
    assert [path.name for path in (bank.folder / "aligned").glob("*.csv")] == ["extract.csv"]
