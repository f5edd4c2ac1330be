import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import vfl
from tests.support import ROOT, SAMPLES, fit, made_table, parties_of, split

TABLE = made_table().assign(h_code=pd.Categorical(np.arange(400) % 3))


@pytest.fixture(scope="module")
def model():
    return fit(parties_of(TABLE), sigmoid="taylor", class_weight={0: 2}, C=np.inf)


@pytest.fixture(scope="module")
def expected(model):
    return model.predict_proba(parties_of(TABLE))


def unlabelled(guest, host):
    return [vfl.Party("bureau", host, id="id"), vfl.Party("bank", guest, id="id")]


def test_scores_follow_the_weights_in_the_guests_order(model, expected):
    features = pd.get_dummies(TABLE, columns=["h_code"], prefix_sep="=")
    weights = model.coef_.droplevel("party")
    assert expected.index.equals(pd.Index(TABLE.id))
    scores = features[weights.index].astype(float) @ weights + model.intercept_
    np.testing.assert_allclose(expected[1], expit(scores), atol=1e-7)
    np.testing.assert_allclose(expected.sum(axis=1), 1)


def test_columns_are_matched_by_name_and_the_label_is_optional(model, expected):
    guest, host = split(TABLE)
    host = host.iloc[:, ::-1].assign(extra="x", h_code=host.h_code.astype(float).astype(str))
    assert model.predict_proba(unlabelled(guest[["g1", "id", "g0"]], host)).equals(expected)
    assert model.predict_proba(parties_of(TABLE.drop(columns="y"))).equals(expected)


@pytest.mark.parametrize(("column", "party"), [("g1", "bank"), ("h_code", "bureau")])
def test_an_absent_column_is_named(model, column, party):
    with pytest.raises(vfl.Error, match=f"{party}: the table lacks '{column}'") as caught:
        model.predict(parties_of(TABLE.drop(columns=column)))
    assert column not in caught.value.for_peers


def test_an_id_that_the_host_lacks_gets_no_score_and_one_warning(model, expected):
    guest, host = split(TABLE)
    parties = unlabelled(guest, host[~host.id.isin(["c0", "c7"])])
    with pytest.warns(vfl.DataWarning, match="2 of bank's 400 ids") as caught:
        found = model.predict_proba(parties)
    assert [warning.filename for warning in caught] == [__file__]
    assert found.dropna().equals(expected.drop(["c0", "c7"]))
    with pytest.warns(vfl.DataWarning):
        assert model.predict(parties).isna().equals(found[0].isna().rename("y"))


def test_one_row_an_unknown_row_and_no_rows(model, expected):
    guest, host = split(TABLE)
    assert model.predict_proba(unlabelled(guest[3:4], host)).equals(expected[3:4])
    assert model.predict(unlabelled(guest[:0], host)).empty
    with pytest.warns(vfl.DataWarning, match="leading zeros"):
        assert model.predict(unlabelled(guest[:1].assign(id="new"), host)).isna().all()


def test_new_gaps_and_unseen_categories_get_the_usual_value(model):
    some = TABLE.index % 10 == 0
    odd = TABLE.assign(h0=TABLE.h0.mask(some), h_code=TABLE.h_code.astype(str).mask(some, "unseen"))
    usual = TABLE.assign(
        h0=TABLE.h0.mask(some, TABLE.h0.median()), h_code=TABLE.h_code.mask(some, 0)
    )
    with pytest.warns(vfl.DataWarning, match="'h_code' has values unknown from training in 40 of"):
        found = model.predict_proba(parties_of(odd))
    assert found.equals(model.predict_proba(parties_of(usual)))


@pytest.mark.parametrize(
    ("value", "cause"), [("high", "not plain numbers"), (1e30, "unit"), (np.nan, "is missing")]
)
def test_unusable_values_are_refused(model, value, cause):
    with pytest.raises(vfl.Error, match=f"bureau.*{cause}"):
        model.predict(parties_of(TABLE.assign(h0=value)))


def test_parties_are_matched_by_name(model):
    guest, _ = parties_of(TABLE)
    with pytest.raises(vfl.Error, match="trained by 'bank', 'bureau'"):
        model.predict([guest, vfl.Party("other", TABLE, id="id")])


def test_disclosures_give_counts_for_each_party(model):
    assert list(model.disclosures_) == ["bank", "bureau"]
    assert "How many ids bureau has (400)" in model.disclosures_["bank"][1]
    assert "independent columns bureau has (6)" in " ".join(model.disclosures_["bank"])
    assert "bureau learned:\n  - The 400 ids" in str(model.disclosures_)


def test_a_new_process_gives_identical_scores(model, expected, tmp_path):
    model.save(tmp_path / "model")
    script = tmp_path / "no_main_guard.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "import vfl\n"
        "from tests.vertical.test_prediction_and_storage import TABLE, parties_of\n"
        "vfl.load('model').predict_proba(parties_of(TABLE)).to_numpy().tofile('scores')\n"
    )
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    assert (tmp_path / "scores").read_bytes() == expected.to_numpy().tobytes()


def test_a_loaded_model_is_whole(model, tmp_path):
    model.save(tmp_path)
    loaded = vfl.load(tmp_path)
    assert loaded.coef_.equals(model.coef_)
    assert (loaded.intercept_, loaded.disclosures_) == (model.intercept_, model.disclosures_)
    assert loaded.get_params() == model.get_params() | {"n_jobs": None}


def test_each_part_is_private_to_its_party(model, tmp_path):
    model.save(tmp_path)
    guest, host = (tmp_path / "guest.json").read_text(), (tmp_path / "host-1.json").read_text()
    assert ("h_code" in guest, "h_code" in host, "g0" in host) == (False, True, False)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_parts_of_different_runs_are_refused(model, tmp_path):
    model.save(tmp_path / "a")
    fit(parties_of(TABLE), sigmoid="taylor").save(tmp_path / "b")
    shutil.copy(tmp_path / "b" / "host-1.json", tmp_path / "a")
    with pytest.raises(vfl.Error, match="different runs"):
        vfl.load(tmp_path / "a")


@pytest.mark.parametrize("file", ["guest.json", "host-1.json"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda part: part.update(version=99), "version 99.*Upgrade"),
        (lambda part: part.update(format="other"), "damaged"),
        (lambda part: part.clear(), "damaged"),
        (lambda part: part["linear"]["center"].pop(), "damaged"),
        (lambda part: part["linear"].update(center={"a": 1}), "damaged"),
        (lambda part: [row.append(1) for row in part["linear"]["coefficients"]], "damaged"),
        (lambda part: part["linear"]["coefficients"][0].__setitem__(0, None), "damaged"),
    ],
)
def test_a_damaged_part_is_refused(model, tmp_path, file, damage, cause):
    model.save(tmp_path)
    part = json.loads((tmp_path / file).read_text())
    damage(part)
    (tmp_path / file).write_text(json.dumps(part))
    with pytest.raises(vfl.Error, match=f"{file}.*{cause}"):
        vfl.load(tmp_path)


def test_a_failed_save_leaves_the_earlier_model(model, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES / "model-v1", tmp_path, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    synced = []

    def sync(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", sync)
    with pytest.raises(vfl.Error, match="No space left"):
        model.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("sample", ["model-v1", "model-v1-three-classes"])
def test_stored_models_of_format_1_give_their_scores(sample):
    rows = pd.read_csv(SAMPLES / sample / "rows.csv")
    model = vfl.load(SAMPLES / sample)
    found = model.predict_proba(parties_of(rows, hosts=len(model.disclosures_) - 1))
    np.testing.assert_allclose(found, rows.filter(like="score_"), atol=1e-7)
