import copy
import math
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from torch import nn

import vfl
from tests.support import ROOT, SAMPLES
from vfl._horizontal import protocol
from vfl._horizontal.neural import per_example
from vfl._horizontal.neural.trainer import Trainer
from vfl.horizontal import Federation, dirichlet_partition, iid_partition, natural_partition

torch.set_num_threads(1)
X = torch.tensor(np.random.default_rng(0).normal(size=(600, 4)), dtype=torch.float32)
Y = (X[:, 0] + X[:, 1] > 0).long()
CLIENTS = iid_partition((X, Y), 3, random_state=0)


def network(*middle):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 2))


def vector(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def fit(module=None, clients=CLIENTS, validation=None, **settings):
    settings = {"rounds": 2, "random_state": 0, "n_jobs": 1, **settings}
    return Federation(module or network(), **settings).fit(clients, validation)


def test_the_example_learns_digits(capsys):
    runpy.run_path(str(ROOT / "examples" / "federation.py"))
    assert float(capsys.readouterr().out.rpartition(": ")[2]) > 0.8


def test_a_schedule_gives_each_round_its_rate_and_is_checked_before_any(tmp_path):
    expected, rates = network(), {1: 0.5, 2: 0.1, 3: 0.02}
    settings = {"learning_rate": rates.get, "batch_size": 999, "checkpoint": tmp_path}
    with pytest.raises(vfl.Error, match=r"learning_rate\(4\) must be"):
        fit(rounds=4, **settings)
    assert not any(tmp_path.iterdir())
    for rate in rates.values():
        expected = fit(expected, rounds=1, learning_rate=rate, batch_size=999).module_
    fit(rounds=2, **settings)
    torch.testing.assert_close(vector(fit(rounds=3, **settings).module_), vector(expected))


def test_full_batch_rounds_are_pooled_gradient_descent_and_leave_the_module_alone():
    module, uneven = network(), [(X[rows], Y[rows]) for rows in np.s_[:10, 10:100, 100:]]
    plain, before = copy.deepcopy(module), vector(module)
    federation = fit(module, uneven, (X, Y), rounds=3, batch_size=1000, learning_rate=0.5)
    optimizer, losses = torch.optim.SGD(plain.parameters(), 0.5), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(plain(X), Y))
        losses[-1].backward()
        optimizer.step()
    torch.testing.assert_close(vector(federation.module_), vector(plain))
    assert vector(module).equal(before)
    history = federation.history_
    np.testing.assert_allclose(history.loss, [loss.item() for loss in losses], atol=1e-5)
    np.testing.assert_allclose(history.validation_loss[:2], history.loss[1:], atol=1e-5)
    assert history.validation_accuracy[3] == (plain(X).argmax(1) == Y).double().mean()


def test_tied_and_frozen_parameters_and_buffers_are_each_treated_as_they_need():
    module = nn.Sequential(nn.BatchNorm1d(4, momentum=1), *(nn.Linear(4, 4) for _ in range(3)))
    module[2].weight = module[1].weight
    module[3].requires_grad_(False)
    trained = fit(module, rounds=1, batch_size=1000).module_
    assert trained[2].weight is trained[1].weight
    assert not trained[1].weight.equal(module[1].weight)
    assert trained[3].weight.equal(module[3].weight)
    torch.testing.assert_close(trained[0].running_mean, X.mean(0))
    assert trained[0].num_batches_tracked == 0


def test_a_seed_repeats_sampling_and_dropout_and_another_does_not():
    clients, settings = iid_partition((X, Y), 8), {"client_fraction": 0.5, "optimizer": "adamw"}
    first, again, other = (
        fit(network(nn.Dropout()), clients, random_state=seed, **settings) for seed in (1, 1, 2)
    )
    assert first.history_.clients.tolist() == [4, 4]
    assert vector(first.module_).equal(vector(again.module_))
    assert not vector(first.module_).equal(vector(other.module_))


def test_an_update_far_outside_the_range_is_clipped_and_its_share_reported():
    module = network()
    with pytest.warns(vfl.DataWarning, match="100% of a round's values were clipped at 1e-08"):
        federation = fit(
            module.double(), [(X.double(), Y)] * 3, rounds=1, batch_size=600, clip_range=1e-8
        )
    assert federation.history_.clipped[1] == 1
    np.testing.assert_allclose((vector(federation.module_) - vector(module)).abs(), 1e-8, rtol=1e-4)
    with pytest.raises(vfl.Error, match="diverged"):
        fit(loss=lambda outputs, _: outputs.sum() * math.inf)


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


RECORD, CLIENT = vfl.DP(2, 1e-4), vfl.DP(2, 1e-4, level="client")


@pytest.mark.parametrize(
    ("layer", "settings", "cause"),
    [
        *((nn.Tanh(), {"clip_range": bad}, "clip_range must be") for bad in (0, -1, math.nan)),
        (nn.BatchNorm1d(6), {"privacy": RECORD}, r"Layer '1' \(BatchNorm1d\).*mixes the records"),
        (nn.BatchNorm1d(6), {"privacy": CLIENT}, r"Layer '1' \(BatchNorm1d\).*running statistics"),
        (Centred(), {"privacy": RECORD}, "depends on the rest of its batch"),
        (nn.Embedding(6, 6, max_norm=1), {"privacy": RECORD}, "max_norm rescales"),
        (nn.Tanh(), {"strategy": "scaffold", "momentum": 0.9}, "assume plain SGD"),
        (nn.Tanh(), {"strategy": "fednova", "optimizer": "adamw"}, "holds only for SGD"),
        (nn.Tanh(), {"strategy": "scaffold", "privacy": CLIENT}, "released without noise"),
        (nn.Tanh(), {"strategy": "fednova", "privacy": CLIENT}, "released without noise"),
        (nn.Tanh(), {"strategy": "fedrs", "privacy": RECORD}, "every other record's gradient"),
        (nn.Tanh(), {"device": "quantum"}, "cannot use the device 'quantum'"),
        (nn.Tanh(), {"clients": [CLIENTS[0], X, X]}, "client 2: data must be a torch Dataset"),
        (nn.Tanh(), {"clients": [CLIENTS[0], (X[:0], Y[:0])]}, "client 2 has no examples"),
        (nn.Tanh(), {"clients": CLIENTS[:1]}, "needs 2 to 1,024 parties"),
    ],
)
def test_unsound_or_unusable_combinations_are_refused_with_the_reason(layer, settings, cause):
    with pytest.raises(vfl.Error, match=cause):
        fit(network(layer), **settings)


def test_per_example_gradients_are_autograds_each_clipped_and_then_weighted_by_class():
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))
    module, expected = network(nn.LayerNorm(6)), 0
    for x, y in zip(X[:20], Y[:20], strict=True):
        parts = torch.autograd.grad(loss(module(x[None]), y[None]), list(module.parameters()))
        gradient = nn.utils.parameters_to_vector(parts)
        expected += gradient / max(2, gradient.norm()) * loss.weight[y] / 9
    trainer, data = Trainer(module, loss, "cpu", private=True), list(zip(X, Y, strict=True))
    data[20] = (X[20] * math.nan, Y[20])
    found = per_example.clipped_sum(trainer, data, np.arange(21), 2)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "level", "noises", "divisor"),
    [
        ({}, "record", 3 / 2, "batch"),
        ({"strategy": "fedprox"}, "record", 3 / 2, "batch"),
        ({"strategy": "scaffold"}, "record", 3, "batch"),
        ({"aggregation": "plain"}, "record", 3, "batch"),
        ({}, "client", 3 / 2, "clients"),
        ({"aggregation": "plain", "strategy": "fedprox"}, "client", 3, "clients"),
    ],
)
@pytest.mark.full_size
def test_the_model_moves_by_the_noise_that_was_accounted_for(
    monkeypatch, settings, level, noises, divisor
):
    """With a loss of zero, all that moves the weights is noise. Most batches are empty."""
    releases, batches = [], []

    def total(self, query, size, release=None, cohort=None, total=protocol.Coordinator.total):
        releases.extend([release.times(1)] * release.count)
        return total(self, query, size, release, cohort)

    def clipped_sum(trainer, data, rows, clip, clipped_sum=per_example.clipped_sum):
        batches.append(len(rows))
        return clipped_sum(trainer, data, rows, clip)

    monkeypatch.setattr(protocol.Coordinator, "total", total)
    monkeypatch.setattr(per_example, "clipped_sum", clipped_sum)
    module, privacy = nn.Linear(4, 1000), vfl.DP(4, 1e-4, level=level, clip=0.5)
    federation = fit(
        module,
        loss=lambda outputs, _: 0 * outputs.sum(),
        **{"rounds": 1, "local_steps": 12, "batch_size": 1, "learning_rate": 1, "proximal_mu": 0},
        **settings | {"privacy": privacy},
    )
    steps = 12 if level == "record" else 1
    assert releases[-steps:] == [releases[-1]] * steps
    assert len(releases) == steps + (level == "record")
    # A batch of 1 at each of 3 clients, or 3 clients.
    expected = steps * noises * (releases[-1].multiplier * 0.5 / 3) ** 2
    moved = (vector(federation.module_) - vector(module)).double()
    print(f"Variance {moved.square().mean() / expected:.3f} of what was accounted for")
    assert 1e-7 < stats.chi2.cdf(moved.square().sum() / expected, len(moved)) < 1 - 1e-7
    assert 3.9 < federation.epsilon_ == federation.history_.epsilon[1] <= 4
    assert federation.history_.loss.isna().all()
    if divisor == "batch":
        assert 0 in batches
        assert stats.binomtest(sum(batches), 12 * 600, releases[-1].rate).pvalue > 1e-7


@pytest.mark.full_size
def test_a_private_federation_learns():
    federation = fit(
        network(nn.ReLU(inplace=True), nn.Dropout(0.1)),
        validation=(X, Y),
        privacy=vfl.DP(5, 1e-4),
        batch_size=50,
        learning_rate=1,
        rounds=4,
    )
    assert federation.history_.validation_accuracy.iloc[-1] > 0.8
    assert federation.history_.epsilon.is_monotonic_increasing


def test_sampled_clients_take_turns_and_each_pays_for_its_own():
    clients = iid_partition((X, Y), 6)
    federation = fit(clients=clients, privacy=CLIENT, client_fraction=0.5, rounds=4)
    epsilons = federation.history_.epsilon.tolist()
    assert epsilons[0] == epsilons[1] < epsilons[2] == epsilons[3] == pytest.approx(2, rel=0.01)


def interrupted(sums, **settings):
    """Stop as the sum after that many is opened."""
    calls = []

    def total(self, *arguments, total=protocol.Coordinator.total):
        calls.append(total(self, *arguments))
        if len(calls) > sums:
            raise KeyboardInterrupt
        return calls[-1]

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(protocol.Coordinator, "total", total)
        fit(**settings)


STATEFUL = {"strategy": "scaffold", "server_optimizer": "yogi"}


def test_a_checkpoint_resumes_to_the_unbroken_model_and_can_be_continued(tmp_path):
    expected = fit(rounds=4, **STATEFUL)
    interrupted(2, rounds=3, checkpoint=tmp_path, **STATEFUL)
    fit(rounds=3, checkpoint=tmp_path, **STATEFUL)
    found = fit(rounds=4, checkpoint=tmp_path, **STATEFUL)
    assert vector(found.module_).equal(vector(expected.module_))
    assert found.history_.loss.equals(expected.history_.loss)
    with pytest.warns(vfl.DataWarning, match="Nothing is trained"):
        fit(rounds=4, checkpoint=tmp_path, **STATEFUL)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.json")}
    with pytest.raises(vfl.Error, match="other parties, settings"):
        fit(checkpoint=tmp_path)
    with pytest.raises(vfl.Error, match="client 3's data has changed"):
        fit(clients=[*CLIENTS[:2], (X, Y)], checkpoint=tmp_path, **STATEFUL)
    assert {path: path.read_bytes() for path in before} == before


def test_the_ledger_survives_a_resume_and_training_stops_at_the_budget(tmp_path):
    settings = {"privacy": CLIENT, "rounds": 4, "checkpoint": tmp_path}
    interrupted(1, **settings)
    with pytest.warns(ConvergenceWarning, match="budget ran out after 3 of 4"):
        first = fit(**settings)
    with pytest.warns(ConvergenceWarning, match="budget ran out after 3 of 9"):
        again = fit(**settings | {"rounds": 9})
    assert 1.99 < first.epsilon_ == again.epsilon_ <= 2
    assert vector(again.module_).equal(vector(first.module_))


def test_a_members_own_ledger_holds_if_the_coordinator_forgets_its(tmp_path):
    settings = {"privacy": CLIENT, "rounds": 2, "checkpoint": tmp_path / "run"}
    interrupted(0, **settings)
    shutil.copy(tmp_path / "run/coordinator.json", tmp_path)
    with pytest.warns(ConvergenceWarning):
        fit(**settings)
    shutil.copy(tmp_path / "coordinator.json", tmp_path / "run")
    with pytest.raises(vfl.Error, match="budget does not cover this round"):
        fit(**settings)


def test_checkpoints_of_format_1_go_on(tmp_path):
    shutil.copytree(SAMPLES / "federation-v1", tmp_path, dirs_exist_ok=True)
    settings = {"privacy": RECORD, "local_steps": 2, "checkpoint": tmp_path, **STATEFUL}
    with pytest.warns(ConvergenceWarning, match="after 2 of 3"):
        history = fit(rounds=3, **settings).history_
    assert history.epsilon[1] < history.epsilon[2] == pytest.approx(2, rel=0.01)


def test_partitions_cover_the_data_once_with_the_skew_that_was_asked_for():
    table = pd.DataFrame({"label": np.arange(2000) % 10, "site": np.arange(2000) % 7})

    def top_share(parts):
        assert sorted(pd.concat(parts).index) == list(range(2000))
        return np.mean([part.label.value_counts(normalize=True).max() for part in parts])

    assert top_share(iid_partition(table, 20, random_state=0)) < 0.2
    strong, mild = (
        dirichlet_partition(table, table.label, 20, alpha=a, random_state=0) for a in (0.1, 5)
    )
    assert top_share(strong) > 0.5 > 0.25 > top_share(mild)
    assert min(map(len, strong)) >= 5
    assert natural_partition(table, table.site)[3].site.eq(3).all()
    assert natural_partition((X, Y), Y)[1].indices == Y.nonzero().flatten().tolist()
    with pytest.raises(vfl.Error, match="Raise alpha"):
        dirichlet_partition(table[:100], table.label[:100], 20, alpha=0.001)
    with pytest.raises(vfl.Error, match="one for each example, and none missing"):
        natural_partition(table, [1, 2])
