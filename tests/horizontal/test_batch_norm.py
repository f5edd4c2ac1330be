import copy
import runpy
import shutil

import pytest
import torch
from torch import nn

import vfl
from tests.horizontal.test_federation import CLIENT, RECORD, X, Y, fit, interrupted, network, vector
from tests.support import ROOT, SAMPLES
from vfl._horizontal import protocol
from vfl._horizontal.neural.batch_norm import Moments
from vfl._horizontal.neural.learner import ModuleLearner, UpdateSummary
from vfl._horizontal.neural.trainer import Trainer, as_dataset
from vfl.horizontal import Federation, Gossip, Hierarchy, adapt_batch_norm, classification_scores
from vfl_crypto.errors import ProtocolError

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")

SHIFTED = [(X[:20], Y[:20]), (3 * X[20:60] + 2, Y[20:60]), (X[60:90] / 2 - 4, Y[60:90])]
JOINED = torch.cat([x for x, _ in SHIFTED])
LOCAL = {"module": network(nn.BatchNorm1d(6)), "clients": SHIFTED, "batch_norm": "local"}


def assert_same(found, expected, **tolerance):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), **tolerance)


def assert_statistics_of(inputs, module):
    """Every layer's are those of what reaches it when the module runs on all the inputs at once."""
    module, seen = copy.deepcopy(module).eval(), {}
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d):
            layer.register_forward_pre_hook(lambda layer, args: seen.update({layer: args[0]}))
    module(inputs)
    assert seen
    for layer, values in seen.items():
        torch.testing.assert_close(layer.running_mean, values.mean(0), rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(layer.running_var, values.var(0), rtol=1e-4, atol=0)


@pytest.mark.parametrize(("batch_norm", "variance"), [("averaged", 1.5), ("pooled", 1.75)])
def test_clients_at_1_1_and_2_2_give_the_averaged_and_the_pooled_statistics(batch_norm, variance):
    signs = torch.tensor([-1.0, 1.0]).repeat(2, 1, 50_000)
    clients = [(k + k**0.5 * signs, torch.tensor([0, 1])) for k in (1, 2)]
    layers = nn.BatchNorm1d(1, momentum=1), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(1, 2)
    layer = fit(nn.Sequential(*layers), clients, rounds=1, batch_norm=batch_norm).module_[0]
    found = layer.running_mean.item(), layer.running_var.item()
    assert found == pytest.approx((1.5, variance), abs=1e-4)


class Backwards(nn.Module):
    """Its layers run in another order than they are listed, and one never does."""

    def __init__(self):
        super().__init__()
        self.unused, self.last, self.first = (nn.BatchNorm1d(4) for _ in range(3))
        self.bn_in_name_only, self.dropout = nn.Linear(4, 4), nn.Dropout()

    def forward(self, x):
        return self.last(self.dropout(self.bn_in_name_only(self.first(x)).relu() + 1e-3 * x))


@pytest.mark.parametrize(
    "aggregation", ["secure", pytest.param("ckks", marks=pytest.mark.full_size)]
)
def test_pooled_statistics_are_the_joined_datas_in_every_layer(aggregation):
    federation = fit(Backwards(), SHIFTED, rounds=1, batch_norm="pooled", aggregation=aggregation)
    assert_statistics_of(JOINED, federation.module_)
    assert federation.module_.unused.running_var.eq(1).all()
    assert "variance of each normalised layer" in " ".join(federation.disclosures_["coordinator"])


@pytest.mark.filterwarnings("ignore:Up to .* were clipped")
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1e9, 0), (1, 1e5)])
def test_pooling_needs_no_bound_on_the_inputs(scale, shift):
    clients = [(x.double() * scale + shift, y) for x, y in SHIFTED]
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)).double()
    federation = fit(module, clients, rounds=1, batch_norm="pooled")
    assert_statistics_of(JOINED.double() * scale + shift, federation.module_)


def test_pooling_leaves_training_alone_and_validation_sees_it():
    module = network(nn.BatchNorm1d(6))
    pooled = fit(module, SHIFTED, (X, Y), batch_norm="pooled")
    assert vector(pooled.module_).equal(vector(fit(module, SHIFTED).module_))
    loss = nn.functional.cross_entropy(pooled.module_(X), Y).item()
    assert pooled.history_.validation_loss[2] == pytest.approx(loss)


def test_statistics_are_always_pooled_over_all_clients(monkeypatch):
    asked = []

    def respond(self, query, mechanism, respond=ModuleLearner.respond):
        asked.extend([self._name] * isinstance(query, Moments))
        return respond(self, query, mechanism)

    monkeypatch.setattr(ModuleLearner, "respond", respond)
    settings = {"batch_norm": "pooled", "rounds": 1, "client_fraction": 0.6}
    federation = fit(network(nn.BatchNorm1d(6)), SHIFTED, (X, Y), **settings)
    assert sorted(asked) == sorted(["client 1", "client 2", "client 3"] * 2)
    assert "Sums over different parties" in str(federation.disclosures_)


class Frozen(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


def test_a_layer_that_the_module_freezes_keeps_its_statistics():
    assert fit(network(Frozen(6)), SHIFTED, batch_norm="pooled").module_[1].running_var.eq(1).all()


def plain_fedbn(module, rounds, mu):
    """Two full-batch steps in each round."""
    modules = [copy.deepcopy(module) for _ in SHIFTED]
    shared = [[*each[0].parameters(), *each[3].parameters()] for each in modules]
    for _ in range(rounds):
        start = [p.detach().clone() for p in shared[0]]
        for each, own, (x, y) in zip(modules, shared, SHIFTED, strict=True):
            optimizer = torch.optim.SGD(each.parameters(), 0.5)
            for _ in range(2):
                optimizer.zero_grad()
                proximal = sum((p - s).square().sum() for p, s in zip(own, start, strict=True))
                (nn.functional.cross_entropy(each(x), y) + mu / 2 * proximal).backward()
                optimizer.step()
        for copies in zip(*shared, strict=True):
            mean = sum(len(y) / 90 * p.data for p, (_, y) in zip(copies, SHIFTED, strict=True))
            for parameter in copies:
                parameter.data.copy_(mean)
    return modules


@pytest.mark.parametrize(("strategy", "mu"), [("fedavg", 0), ("fedprox", 0.5)])
def test_fedbn_is_the_plain_loop_that_averages_all_other_layers(strategy, mu):
    steps = {"rounds": 3, "local_steps": 2, "batch_size": 99, "learning_rate": 0.5}
    federation = fit(**LOCAL, **steps, strategy=strategy, proximal_mu=mu)
    for number, expected in enumerate(plain_fedbn(LOCAL["module"], 3, mu), 1):
        found = federation.client_module(f"client {number}")
        torch.testing.assert_close(vector(found), vector(expected))
        assert_statistics_of(SHIFTED[number - 1][0], found)
    assert_same(federation.module_[1], LOCAL["module"][1])


def test_local_layers_are_found_by_type_and_are_in_no_sum(monkeypatch):
    sizes = []

    def total(self, query, size, *rest, total=protocol.Coordinator.total):
        sizes.append(size)
        return total(self, query, size, *rest)

    monkeypatch.setattr(protocol.Coordinator, "total", total)
    federation = fit(Backwards(), dict(enumerate(SHIFTED)), rounds=1, batch_norm="local")
    assert sizes == [1, 4 * 4 + 4 + UpdateSummary.SIZE]
    first, second = federation.client_module(0), federation.client_module(1)
    assert first.bn_in_name_only.weight.equal(second.bn_in_name_only.weight)
    assert not first.last.weight.equal(second.last.weight)


def test_each_client_has_its_own_counters():
    """With no momentum, the counter sets the weight of each batch in the running mean."""
    module = nn.Sequential(nn.BatchNorm1d(4, momentum=None), nn.Linear(4, 2))
    federation = fit(module, SHIFTED, rounds=2, batch_size=10)
    torch.testing.assert_close(federation.module_[0].running_mean, JOINED.mean(0))
    counts = [federation.client_module(f"client {n}")[0].num_batches_tracked for n in (1, 2, 3)]
    assert counts == [4, 8, 6]


def test_a_client_that_no_round_drew_still_gets_its_statistics():
    federation = fit(**LOCAL, rounds=1, client_fraction=0.6)
    modules = [federation.client_module(f"client {n}") for n in (1, 2, 3)]
    [idle] = [at for at, module in enumerate(modules) if not module[1].num_batches_tracked]
    assert_statistics_of(SHIFTED[idle][0], modules[idle])


def test_local_layers_resume_from_each_clients_checkpoint(tmp_path):
    settings = {**LOCAL, "strategy": "scaffold", "rounds": 3}
    interrupted(2, checkpoint=tmp_path, **settings)
    found, expected = fit(checkpoint=tmp_path, **settings), fit(**settings)
    for name in ("client 1", "client 3"):
        assert_same(found.client_module(name), expected.client_module(name), rtol=0, atol=0)
    with pytest.raises(vfl.Error, match="other parties, settings"):
        fit(checkpoint=tmp_path, **settings | {"batch_norm": "pooled"})


def test_a_clients_memory_of_format_1_goes_on(tmp_path):
    shutil.copytree(SAMPLES / "client-memory-v1", tmp_path, dirs_exist_ok=True)
    found, expected = fit(**LOCAL, rounds=3, checkpoint=tmp_path), fit(**LOCAL, rounds=3)
    assert_same(found.client_module("client 2"), expected.client_module("client 2"))


def test_client_level_privacy_covers_fedbn():
    federation = fit(**LOCAL, privacy=CLIENT)
    assert federation.epsilon_ == pytest.approx(2, rel=0.01)
    assert_same(federation.module_[1], LOCAL["module"][1])
    assert federation.client_module("client 1")[1].num_batches_tracked == 2


def test_under_a_budget_an_outlier_stops_no_job():
    outlier = SHIFTED[0][0] * 1e20, SHIFTED[0][1]
    with pytest.warns(vfl.DataWarning, match="client 1 keeps its running statistics"):
        federation = fit(**LOCAL | {"clients": [outlier, *SHIFTED[1:]]}, privacy=CLIENT)
    assert federation.history_.clients.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"privacy": RECORD}, "mixes the records"),
        ({"privacy": CLIENT, "batch_norm": "pooled"}, "running statistics.*batch_norm='local'"),
        ({"privacy": CLIENT, "batch_size": 2}, "batch_size of 3 or more"),
        ({"batch_norm": "fedbn"}, "batch_norm must be one of"),
        ({"module": network(nn.LayerNorm(6))}, "has no batch normalisation"),
        ({"module": nn.BatchNorm1d(4)}, "trainable parameters to share"),
    ],
)
def test_unsound_or_unusable_settings_are_refused(settings, cause):
    with pytest.raises(vfl.Error, match=cause):
        fit(**LOCAL | settings)


def test_a_client_that_keeps_its_layers_tells_no_statistics():
    trainer = Trainer(LOCAL["module"], None, "cpu", private=False, batch_norm="local")
    learner = ModuleLearner("east", trainer, as_dataset("east", SHIFTED[0]))
    with pytest.raises(ProtocolError, match="statistics that are not pooled"):
        learner.respond(Moments(trainer.weights.read(), 32, 0), None)


def test_a_new_client_adapts_only_the_normalisation():
    federation, new = fit(**LOCAL, validation=(5 * X + 9, Y)), (5 * X + 9, Y)
    shared = federation.module_
    estimated = adapt_batch_norm(shared, new[0])
    assert_statistics_of(new[0], estimated)
    assert vector(estimated).equal(vector(shared))
    assert_same(shared[1], LOCAL["module"][1])

    tuned = adapt_batch_norm(shared, new, epochs=2, learning_rate=0.5, random_state=0)
    before, after = (nn.functional.cross_entropy(m(new[0]), Y).item() for m in (estimated, tuned))
    assert after < before == pytest.approx(federation.history_.validation_loss[2])
    assert [vector(tuned[at]).equal(vector(shared[at])) for at in (0, 1, 3)] == [True, False, True]


@pytest.mark.parametrize(
    ("kind", "settings", "clients"),
    [
        (Federation, {}, SHIFTED),
        (Gossip, {"unsafe_share_models": True}, SHIFTED),
        (Hierarchy, {"edge_rounds": 1}, [SHIFTED[:2], SHIFTED[1:]]),
    ],
)
def test_only_the_module_with_no_clients_layers_warns_when_it_is_run(kind, settings, clients):
    model = kind(LOCAL["module"], rounds=1, batch_norm="local", **settings).fit(clients)
    shared, own = model.module_, model.client_module("client 1")
    with pytest.warns(vfl.DataWarning, match="no client's batch normalisation") as caught:
        shared(X)
    assert caught[0].filename == __file__
    with pytest.warns(vfl.DataWarning, match="no client's batch normalisation"):
        classification_scores(shared, (X, Y))
    for ready in (
        own,
        adapt_batch_norm(shared, X),
        Federation(shared, rounds=1).fit(SHIFTED).module_,
    ):
        assert not ready._forward_pre_hooks
    shared.load_state_dict(own.state_dict())
    assert shared(X).equal(own(X))


def test_mistakes_after_training_are_explained():
    with pytest.raises(vfl.Error, match="epochs needs targets"):
        adapt_batch_norm(LOCAL["module"], X, epochs=1)
    with pytest.raises(vfl.Error, match="nothing to train"):
        adapt_batch_norm(network(nn.BatchNorm1d(6, affine=False)), (X, Y), epochs=1)
    with pytest.raises(vfl.Error, match="not finite"):
        adapt_batch_norm(LOCAL["module"], X / 0)
    with pytest.raises(vfl.Error, match="Call fit"):
        Federation(LOCAL["module"]).client_module("client 1")
    with pytest.raises(vfl.Error, match=r"not a client in this process.*'client 1'"):
        fit(**LOCAL, rounds=1).client_module(0)


@pytest.mark.full_size
def test_the_example_does_better_with_local_layers():
    scores = runpy.run_path(str(ROOT / "examples" / "fedbn.py"))["scores"].mean()
    assert scores["local"] > max(0.85, scores["averaged"])
