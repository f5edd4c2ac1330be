"""The encrypted factorization machine against a plain one in torch."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

import vfl
from tests.support import in_one_process, made_table, parties_of, pooled
from tests.vertical.fm.plain_fm import (
    PlainFM,
    design,
    half_square,
    in_batch_order,
    log_loss,
    recorded_start,
)
from vfl._cli import credit

SMALL_BATCHES = {"unsafe_floors": {"min_batch_rows": 200}}


def interactions(rows, seed):
    """The label is the sign of a guest's column times a host's, and depends on nothing else."""
    values = np.random.default_rng(seed).normal(size=(rows, 4))
    table = pd.DataFrame(values, columns=["g0", "g1", "h0", "h1"])
    return table.assign(id=[f"c{row}" for row in range(rows)], y=(table.g0 * table.h0 > 0) * 1)


def plain_probabilities(model, starts, training, test, batches, label="y"):
    plain, training = PlainFM(model, starts), in_batch_order(training)
    x, y = (
        design(training, training, plain.features),
        torch.tensor(training[[label]].to_numpy(float)),
    )
    settings = batches, model.epochs, model.learning_rate, model.alpha
    list(plain.epochs(x, y, log_loss, torch.optim.Adam, *settings))
    return (
        torch.sigmoid(plain.scores(design(test, training, plain.features))).detach().numpy()[:, 0]
    )


def test_twenty_steps_follow_torch_and_find_an_interaction_that_a_linear_model_cannot():
    training, test = interactions(1200, 0), interactions(1000, 1)
    settings = {"epochs": 5, "batch_size": 300, "learning_rate": 0.1, "n_factors": 2}
    with recorded_start() as starts:
        parties = parties_of(training, **SMALL_BATCHES)
        model = in_one_process(
            vfl.HeteroFMClassifier, parties, start="zero", random_state=0, **settings
        )
    found = model.predict_proba(parties_of(test))[1].to_numpy()
    error = np.abs(found - plain_probabilities(model, starts, training, test, batches=4)).max()
    columns = ["g0", "g1", "h0", "h1"]
    linear = pooled(training[columns], training.y).decision_function(test[columns])
    auc, linear_auc = roc_auc_score(test.y, found), roc_auc_score(test.y, linear)
    print(f"Within {error:.1e} of torch. AUC {auc:.4f}, and logistic regression {linear_auc:.4f}.")
    assert error < 1e-2
    assert auc > 0.95
    assert abs(linear_auc - 0.5) < 0.05


@pytest.mark.full_size
def test_default_settings_find_the_interaction():
    model = vfl.HeteroFMClassifier().fit(parties_of(interactions(4000, 0)))
    test = interactions(1000, 1)
    auc = roc_auc_score(test.y, model.predict_proba(parties_of(test))[1])
    print(f"AUC {auc:.4f}")
    assert auc > 0.95


@pytest.mark.full_size
def test_twenty_steps_on_the_credit_table_follow_torch():
    training, test = credit.training_and_test()

    def parties(table):
        bank, bureau = credit.bank_and_bureau(table)
        return [vfl.Party("bank", bank, "id", "default"), vfl.Party("bureau", bureau, "id")]

    with recorded_start() as starts:
        model = vfl.HeteroFMClassifier(epochs=2, batch_size=2400, random_state=0)
        model.fit(parties(training))
    found = model.predict_proba(parties(test))[1][test.id].to_numpy()
    error = np.abs(found - plain_probabilities(model, starts, training, test, 10, "default")).max()
    print(f"Within {error:.1e} of torch.")
    assert error < 1e-2


@pytest.mark.parametrize(
    "gradients", ["bfv", pytest.param("paillier", marks=pytest.mark.full_size)]
)
def test_three_parties_with_rare_categories_and_early_stopping_follow_torch(gradients):
    table = made_table(1000)
    generator = np.random.default_rng(1)
    for name in ("g_kind", "k_kind"):
        table[name] = generator.choice([*"abcde"], 1000, p=[0.35, 0.32, 0.17, 0.08, 0.08])
    table["y"] = 500 + 40 * (table.g0 * table.k0 + table.h0 + (table.k_kind == "c"))
    settings = {"epochs": 5, "learning_rate": 0.9, "alpha": 0.05, "optimizer": "sgd"}
    stopping = {"early_stopping": True, "validation_fraction": 0.2, "n_iter_no_change": 1}
    parties = parties_of(table, hosts=2, **SMALL_BATCHES)
    with (
        recorded_start() as starts,
        pytest.warns(vfl.PrivacyWarning, match="2 feature.*no factors"),
    ):
        model = in_one_process(
            vfl.HeteroFMRegressor,
            parties,
            **{"batch_size": 400, "n_factors": 2, "start": "zero", "random_state": 0},
            **settings | stopping,
            gradients=gradients,
        )

    plain, ordered = PlainFM(model, starts), in_batch_order(table)
    mean, spread = table.y.mean(), table.y.std(ddof=0)
    x = design(ordered, ordered[:800], plain.features)
    y = torch.tensor((ordered[["y"]].to_numpy() - mean) / spread)
    history = [
        mean + spread * plain.scores(x).detach().numpy()[:, 0]
        for _ in plain.epochs(x[:800], y[:800], half_square, torch.optim.SGD, 2, 5, 0.9, 0.05)
    ]
    losses = [np.square(predicted - ordered.y)[800:].mean() for predicted in history]
    best = int(np.argmin(losses[: model.n_iter_]))
    assert model.n_iter_ == best + 2 < 5
    np.testing.assert_allclose(model.validation_loss_, losses[: model.n_iter_], rtol=5e-3)
    np.testing.assert_allclose(model.predict(parties)[ordered.id], history[best], atol=spread / 200)


def test_three_classes_follow_torch_and_their_attributes_give_the_scores():
    table = made_table(600).drop(columns=["k0", "k1"])
    table["y"] = pd.qcut(table.g0 + table.h0, 3, ["low", "mid", "top"]).astype(str)
    settings = {"epochs": 2, "learning_rate": 1, "optimizer": "sgd", "n_factors": 1}
    with recorded_start() as starts:
        model = in_one_process(
            vfl.HeteroFMClassifier,
            parties_of(table),
            **{"start": "zero", "early_stopping": True, "validation_fraction": 0.5, **settings},
        )
    plain, ordered = PlainFM(model, starts), in_batch_order(table)
    x = design(ordered, ordered[:300], plain.features)
    y = torch.tensor(pd.get_dummies(ordered.y).to_numpy(float))
    losses = [
        log_loss(plain.scores(x[300:]), y[300:]).mean().item()
        for _ in plain.epochs(x[:300], y[:300], log_loss, torch.optim.SGD, 1, 2, 1, model.alpha)
    ]
    np.testing.assert_allclose(model.validation_loss_, losses, atol=5e-4)
    each = torch.sigmoid(plain.scores(x)).detach().numpy()
    found = model.predict_proba(parties_of(table)).loc[ordered.id]
    np.testing.assert_allclose(found, each / each.sum(axis=1, keepdims=True), atol=1e-3)
    weights = torch.stack(plain.rows).detach().numpy()
    np.testing.assert_allclose(model.coef_["mid"], weights[:, 1, 0], atol=1e-3)
    np.testing.assert_allclose(model.factors_["top"], weights[:, 2, 1:], atol=1e-3)


def test_the_start_is_the_logistic_regression():
    table = made_table(400)
    with recorded_start() as starts:
        in_one_process(vfl.HeteroFMClassifier, parties_of(table), epochs=1, n_factors=1)
    expected = pooled(table.drop(columns=["id", "y"]), table.y)[-1]
    found = np.concatenate([starts[party][:-1, 0, 0] for party in ("bank", "bureau")])
    np.testing.assert_allclose(found, expected.coef_[0], atol=2e-3)
    assert starts["bank"][-1, 0, 0] == pytest.approx(expected.intercept_[0], abs=2e-3)


@pytest.mark.parametrize("values", [100, pytest.param(3000, marks=pytest.mark.full_size)])
def test_each_value_of_a_wide_column_gets_its_own_gradient_for_one_more_ciphertext(values):
    rows, generator = 12 * values, np.random.default_rng(0)
    effects = generator.permutation(values) % 2 * 2 - 1
    code = generator.permutation(rows) % values
    table = pd.DataFrame({"id": range(rows), "h_shop": [f"s{c}" for c in code], "y": effects[code]})
    model = vfl.HeteroFMRegressor(epochs=1, n_factors=1, start="zero", n_jobs=1)
    with pytest.warns(vfl.PrivacyWarning, match="a weight but no factors"):
        model.fit(parties_of(table))
    assert not model.factors_.any().any()
    # Adam's first step is the learning rate, against the sign of the gradient.
    found = model.coef_["bureau"][[f"h_shop=s{c}" for c in range(values)]]
    np.testing.assert_allclose(found, model.learning_rate * effects, rtol=1e-3)
    bfv_bytes = 3e6 * max(1, rows // 2000) + 2e6
    assert model._training.bytes_crossed < 700 * (2 * rows + values) + bfv_bytes


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        (vfl.HeteroFMRegressor, {"optimizer": "sgd", "learning_rate": 30, "epochs": 5}),
        (vfl.HeteroFMClassifier, {"learning_rate": 1e6, "epochs": 1}),
    ],
)
def test_a_diverging_run_stops_with_advice_even_after_its_last_step(estimator, settings):
    model = estimator(n_jobs=1, n_factors=1, start="zero", **settings)
    with pytest.raises(vfl.Error, match=r"diverged.*Lower learning_rate"):
        model.fit(parties_of(made_table(300)))
    assert not hasattr(model, "coef_")


def test_epochs_stop_at_the_floor_on_opened_sums():
    parties = parties_of(made_table(200), unsafe_floors={"cells_per_sum": 40})
    with pytest.warns(ConvergenceWarning, match="cells_per_sum allows only 1 epoch"):
        model = in_one_process(vfl.HeteroFMClassifier, parties, n_factors=1, start="zero")
    assert model.n_iter_ == 1
    with pytest.raises(vfl.Error, match=r"too few cells .* for even one epoch"):
        in_one_process(vfl.HeteroFMClassifier, parties, n_factors=4, start="zero")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"batch_size": 16}, "Batches of 16 rows are refused.*min_batch_rows"),
        ({"early_stopping": True}, "hold out 40 of the 400.*min_rows"),
        ({"n_factors": 0}, "n_factors must be a whole number from 1 to 64"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number"),
        ({"optimizer": "lbfgs"}, "optimizer must be one of 'adam', 'sgd'"),
        ({"early_stopping": "no"}, "True or False"),
        ({"key_bits": 1024}, "1024 bits is refused"),
    ],
)
def test_unusable_settings_are_refused(settings, cause):
    with pytest.raises(vfl.Error, match=cause):
        in_one_process(vfl.HeteroFMClassifier, parties_of(made_table(400)), **settings)


def test_factors_at_one_party_alone_are_refused():
    with pytest.raises(vfl.Error, match="Only one party has a column"):
        in_one_process(
            vfl.HeteroFMClassifier, parties_of(made_table(400).drop(columns=["g0", "g1"]))
        )


def test_a_label_that_would_dominate_the_held_out_loss_is_refused():
    table = in_batch_order(made_table(600))
    table = table.assign(y=[*table.g0[:-1], 1e4])
    with pytest.raises(vfl.Error, match="one row dominates label"):
        in_one_process(
            vfl.HeteroFMRegressor, parties_of(table), early_stopping=True, validation_fraction=0.4
        )


def test_a_host_holds_to_its_batch_floor_whatever_the_guest_proposes(monkeypatch):
    monkeypatch.setattr("vfl._vertical.fm.planning.batch_counts", lambda *_: [2])
    with pytest.raises(vfl.Error, match="Batches of 200 rows are refused"):
        in_one_process(vfl.HeteroFMClassifier, parties_of(made_table(400)))
