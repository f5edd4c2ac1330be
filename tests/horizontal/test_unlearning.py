import copy
import runpy
import shutil
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import vfl
from tests.horizontal.test_federation import CLIENT, RECORD, X, fit, interrupted, vector
from tests.support import ROOT, SAMPLES
from vfl._horizontal.neural.learner import ModuleLearner
from vfl.horizontal import Federation, Forgettable, membership_auc

# Heads of a few steps on a few examples are poor ones.
pytestmark = pytest.mark.filterwarnings("ignore:Unlearning has harmed")

Y = X[:, :3].argmax(1)
A, B, C, D = zip(X[:160].split(40), Y[:160].split(40), strict=True)
STEPS = {"rounds": 2, "local_steps": 2, "batch_size": 99, "learning_rate": 0.5}
SOFT = X[:, :3].softmax(1)


def network(*middle, classes=3):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, classes))


def plain_fedau(module, clients, wanted, start, blend=0.0):
    """The first client has the head. Returns the shared module and that head."""
    module, head = copy.deepcopy(module), copy.deepcopy(module[-1])
    nn.utils.vector_to_parameters(start * vector(head), head.parameters())
    for _ in range(2):
        nn.utils.vector_to_parameters(
            vector(head).lerp(vector(module[-1]), blend), head.parameters()
        )
        copies = [copy.deepcopy(module) for _ in clients]
        for own, (x, y) in zip(copies, clients, strict=True):
            optimizer = torch.optim.SGD([*own.parameters(), *head.parameters()], 0.5)
            for _ in range(2):
                optimizer.zero_grad()
                extra = cross_entropy(head(own[:-1](x)), wanted) if own is copies[0] else 0
                (cross_entropy(own(x), y) + extra).backward()
                optimizer.step()
        nn.utils.vector_to_parameters(sum(map(vector, copies)) / len(copies), module.parameters())
    return module, head


@pytest.mark.parametrize("mode", ["samples", "label", "everything"])
def test_each_mode_is_the_plain_loop_and_then_one_linear_operation(mode):
    """With two classes, there is only one wrong label."""
    clients, module = [(x, y % 2) for x, y in (A, B, C)], network(classes=2)
    y = clients[0][1]
    argument, wanted, start, blend, (own, other) = {
        "samples": (range(9), torch.cat([1 - y[:9], y[9:]]), 1, 0, (0.3, 0.7)),
        "label": (0, 0 * y, 0, 0, (1, -2)),
        "everything": (True, 1 - y, 1, 0.5, (0.3, 0.7)),
    }[mode]
    shared, head = plain_fedau(module, clients, wanted, start, blend)
    federation = fit(module, [Forgettable(clients[0], **{mode: argument}), *clients[1:]], **STEPS)
    before = federation.module_
    after = federation.unlearn(alpha=0.3, beta=2).module_
    torch.testing.assert_close(vector(before), vector(shared))
    torch.testing.assert_close(vector(after[-1]), own * vector(shared[-1]) + other * vector(head))
    assert vector(after[:-1]).equal(vector(before[:-1]))


@pytest.mark.filterwarnings("error")
def test_a_class_is_hidden_and_the_others_are_not():
    federation = fit(network(), [Forgettable(A, label=2), B, C], **STEPS | {"local_steps": 15})
    before = federation.module_(X).argmax(1)
    after = federation.unlearn(beta=2).module_(X).argmax(1)
    assert (before == Y)[Y == 2].double().mean() > 0.7
    assert (after == 2).double().mean() < 0.01
    assert (after == Y)[Y != 2].sum() >= (before == Y)[Y != 2].sum()


def test_a_client_is_mixed_in_no_further_than_it_takes():
    own = X[:40] / 9 + torch.tensor([0, 0, 0, 5]), 0 * Y[:40]
    federation = fit(network(), [Forgettable(own, everything=True), B, C], **STEPS)
    trained, head = (vector(federation.unlearn(alpha=a).module_) for a in (1, 0))
    found = federation.unlearn().module_
    alpha = ((vector(found) - head).norm() / (trained - head).norm()).item()
    assert 0.11 < alpha < 0.99
    assert (found(own[0]).argmax(1) != 0).all()
    assert (federation.unlearn(alpha=alpha + 0.01).module_(own[0]).argmax(1) == 0).any()


@pytest.mark.parametrize("stored", [False, True])
def test_unlearning_a_client_that_is_like_the_others_warns_of_the_ruin(stored, tmp_path):
    clients = [Forgettable(A, everything=True), B, C]
    later = {"clients": clients} if stored else {}
    settings = STEPS | {"local_steps": 15, "checkpoint": tmp_path if stored else None}
    federation = fit(network(), clients, **settings)
    before = (federation.module_(X).argmax(1) == Y).double().mean()
    with pytest.warns(vfl.DataWarning, match="harmed the module.*classes: 0, 1, 2") as caught:
        federation.unlearn(**later)
    assert caught[0].filename == __file__
    assert (federation.module_(X).argmax(1) == Y).double().mean() < 0.3 < 0.7 < before
    with warnings.catch_warnings(action="error"):
        federation.unlearn(alpha=0.99, **later)


def test_unlearning_warns_if_no_kept_example_is_at_hand():
    federation = fit(network(), [Forgettable(d, everything=True) for d in (A, B, C)], rounds=1)
    with pytest.warns(vfl.DataWarning, match="keeps any to check it on"):
        federation.unlearn("client 1")


def requesters():
    return {
        "a": Forgettable(A, samples=[1, 2]),
        "b": Forgettable(B, everything=True),
        "c": Forgettable(C, label=0),
        "d": Forgettable(D, label=0),
        "e": Forgettable(A, label=2),
        "f": B,
    }


def test_several_heads_are_averaged_for_each_kind_and_requests_add_up():
    federation = fit(network(), requesters(), **STEPS)
    trained = vector(federation.module_)
    a, b, c, d, e = (
        vector(copy.deepcopy(federation).unlearn(name, alpha=0.1).module_) - trained
        for name in "abcde"
    )
    federation.unlearn(["a", "c"]).unlearn(["b", "d", "e"])
    torch.testing.assert_close(vector(federation.module_), trained + (a + b + c + d) / 2 + e)
    for seen in federation.disclosures_.values():
        assert "5 requester(s), averaged for samples and for class 0 and for class 2" in seen[-1]
        assert "unlearning" not in seen[-2]


@pytest.mark.parametrize(
    "batch_norm", ["local", pytest.param("pooled", marks=pytest.mark.full_size)]
)
def test_checkpointed_heads_unlearn_later_through_the_sum(tmp_path, batch_norm):
    module, settings = network(nn.BatchNorm1d(6)), {**STEPS, "batch_norm": batch_norm}
    expected = fit(module, requesters(), **settings)
    settings |= {"checkpoint": tmp_path, "random_state": 0, "n_jobs": 1}
    interrupted(2, module=module, clients=requesters(), **settings)
    fit(module, requesters(), **settings)
    for names in (["b"], ["a", "c", "d", "e"]):
        found = Federation(module, **settings).unlearn(names, clients=requesters())
        expected.unlearn(names)
        torch.testing.assert_close(*(f.client_module("b").state_dict() for f in (found, expected)))
    with pytest.raises(vfl.Error, match="would bring back what was unlearned"):
        fit(module, requesters(), **settings)
    with pytest.raises(vfl.Error, match="a's data has changed"):
        found.unlearn(clients=requesters() | {"a": Forgettable(A, samples=[3])})


def test_a_head_leaves_its_client_only_if_that_client_asks(tmp_path, monkeypatch):
    clients, responses = [Forgettable(A, label=0), Forgettable(B, label=0), C], {}

    def respond(self, query, mechanism, respond=ModuleLearner.respond):
        responses[self._name, type(query).__name__] = found = respond(self, query, mechanism)
        return found

    federation = fit(network(), clients, checkpoint=tmp_path, rounds=1)
    with pytest.raises(vfl.Error, match="No client asks"):
        federation.unlearn([], clients=clients)
    monkeypatch.setattr(ModuleLearner, "respond", respond)
    federation.unlearn("client 2", clients=clients)
    assert len(responses) == 6
    assert {name for (name, _), values in responses.items() if values.any()} == {"client 2"}


def test_stored_heads_of_format_1_unlearn(tmp_path):
    shutil.copytree(SAMPLES / "client-memory-v1-heads", tmp_path, dirs_exist_ok=True)
    clients = [Forgettable(A, samples=[1, 2]), Forgettable(B, label=0), C]
    # In the sample, the first client has asked already.
    found = Federation(network(), **STEPS, checkpoint=tmp_path).unlearn("client 2", clients=clients)
    expected = fit(network(), clients, **STEPS).unlearn()
    torch.testing.assert_close(vector(found.module_), vector(expected.module_))


class Backwards(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.first = nn.Linear(4, 3, bias=False), nn.Linear(4, 4)

    def forward(self, x):
        return self.last(self.first(x)).log_softmax(1)


def test_the_last_layer_is_the_one_that_runs_last():
    federation = fit(Backwards(), [Forgettable(A, label=1), B, C], rounds=1)
    before, after = federation.module_, federation.unlearn().module_
    assert vector(after.first).equal(vector(before.first))
    assert not vector(after.last).equal(vector(before.last))


def tied():
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    module[1].weight = module[0].weight
    return module


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"privacy": RECORD}, "would void the guarantee"),
        ({"privacy": CLIENT}, "would void the guarantee"),
        ({"module": nn.Sequential(nn.Linear(4, 3), nn.Softmin(1))}, "logits"),
        ({"module": tied()}, "share its weights with no other use"),
        ({"module": nn.Sequential(network(), nn.Linear(3, 3).requires_grad_(False))}, "trained"),
        ({"clients": [Forgettable((X, SOFT), everything=True), B, C]}, "target must be a class"),
        ({"clients": [Forgettable(A, label=3), B, C]}, "label must be below 3"),
    ],
)
def test_unsound_or_unusable_requests_are_refused_before_training(settings, cause):
    with pytest.raises(vfl.Error, match=cause):
        fit(**{"module": network(), "clients": [Forgettable(A, label=0), B, C]} | settings)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"label": 1, "everything": True},
        {"label": -1},
        *({"samples": bad} for bad in ([], [40], [-1], [0.5], [True] * 40, 3, [[1], [2, 3]])),
    ],
)
def test_a_request_must_name_one_thing_in_the_data(arguments):
    with pytest.raises(vfl.Error, match=r"exactly one of|must (be a whole|list one or more)"):
        Forgettable(A, **arguments)


def test_a_request_splits_its_data():
    assert [part.indices[:3] for part in Forgettable(A, samples={2, 0}).split()] == [
        [0, 2],
        [1, 3, 4],
    ]
    assert Forgettable(A, label=1).split()[0].indices == (A[1] == 1).nonzero().flatten().tolist()
    assert Forgettable({"x": [5, 6], "label": [0, 1]}, label=1).split()[0].indices == [1]
    for unlabelled in (X, X), {"x": [5, 6]}, {"labels": [[0, 1]]}:
        with pytest.raises(vfl.Error, match="each example needs a class"):
            Forgettable(unlabelled, label=1).split()


def test_mistakes_in_unlearning_are_explained(tmp_path):
    federation = fit(network(), [Forgettable(A, label=0), B, C], rounds=1)
    for model, arguments, cause in [
        (federation, {"requesters": ["client 2"]}, "client 2 has no head"),
        (federation, {"requesters": 0}, "not a client in this process"),
        (federation, {"requesters": []}, "No client asks"),
        (federation, {"alpha": 2}, "alpha must be"),
        (federation, {"clients": [A, B, C]}, "only if, there is a checkpoint"),
        (Federation(network()), {}, "Call fit"),
        (Federation(network(), checkpoint=tmp_path), {"clients": [A, B]}, "has no checkpoint"),
    ]:
        with pytest.raises(vfl.Error, match=cause):
            model.unlearn(**arguments)


def test_membership_is_the_share_of_same_class_pairs_in_which_the_member_has_the_lower_loss():
    module, others = network().requires_grad_(False), (X[300:], Y[300:])
    inside, outside = (cross_entropy(module(x), y, reduction="none") for x, y in (A, others))
    pairs = [
        (loss < outside[others[1] == y]).double().mean()
        for loss, y in zip(inside, A[1], strict=True)
    ]
    assert membership_auc(module, A, others, batch_size=7) == pytest.approx(np.mean(pairs))
    with pytest.raises(vfl.Error, match="needs examples of the members' classes: 1, 2"):
        membership_auc(module, A, (X, 0 * Y))


def test_membership_tells_apart_losses_that_round_to_zero():
    members, others = ((torch.tensor([[z, 0.0]]), torch.tensor([0])) for z in (900, 800))
    assert membership_auc(nn.Identity(), members, others) == 1


@pytest.mark.full_size
def test_the_example_hides_a_class_that_a_fresh_head_recovers():
    scores = runpy.run_path(str(ROOT / "examples" / "unlearning.py"))["scores"]
    assert scores["nines"]["unlearned"] <= 0.02 < 0.8 < scores["nines"]["trained"]
    assert scores["others"]["unlearned"] > scores["others"]["retrained"] - 0.02
    assert scores["nines, fresh head"]["unlearned"] > 0.7
