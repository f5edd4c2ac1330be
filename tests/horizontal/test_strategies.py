"""Each strategy on two clients, against values worked by hand.

The model is one number w, which starts at 0, and the loss is (w - y)**2 / 2. Client A has one
example with y = 1, and B three with y = 5. At a rate of 0.5, a plain step halves the distance to y.
So an epoch takes A to 0.5 in one step, and B by way of 2.5 and 3.75 to 4.375.
"""

import math

import pytest
import torch

from vfl.horizontal import Federation

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")

CLIENTS = [
    (torch.ones(count, 1, dtype=torch.float64), torch.full((count, 1), y, dtype=torch.float64))
    for count, y in [(1, 1.0), (3, 5.0)]
]
FIRST = (0.5 + 3 * 4.375) / 4


def trained(**settings):
    module = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
    torch.nn.init.zeros_(module.weight)
    settings = {"rounds": 1, "learning_rate": 0.5, "batch_size": 1, "n_jobs": 1, **settings}
    federation = Federation(module, loss=lambda w, y: (w - y).square().mean() / 2, **settings)
    return federation.fit(CLIENTS).module_.weight.item()


def averaged_update(w):
    return (0.5 * (1 - w) + 3 * 0.875 * (5 - w)) / 4


@pytest.mark.parametrize("aggregation", ["secure", "paillier", "ckks", "plain"])
def test_fedavg(aggregation):
    assert trained(aggregation=aggregation) == pytest.approx(3.40625, abs=1e-9)


def test_fedprox():
    # With mu = 1 the gradient is (w - y) + w, so a step lands on y / 2 and stays there.
    assert trained(strategy="fedprox", proximal_mu=1) == pytest.approx((0.5 + 3 * 2.5) / 4)


def test_fednova():
    steps = (1 * 1 + 3 * 3) / 4
    assert trained(strategy="fednova") == pytest.approx(steps * (0.5 / 1 + 3 * 4.375 / 3) / 4)
    # With momentum 0.5, B goes 2.5, 5, 6.25, and its three gradients weigh 1.75 + 1.5 + 1.
    steps = (1 * 1 + 3 * 4.25) / 4
    expected = steps * (0.5 / 1 + 3 * 6.25 / 4.25) / 4
    assert trained(strategy="fednova", momentum=0.5) == pytest.approx(expected)


def test_scaffold():
    w = (0.5 + 4.375) / 2
    own = -0.5 / (1 * 0.5), -4.375 / (3 * 0.5)
    shared = sum(own) / 2
    # A corrected gradient is w - (y + own - shared), so each client heads for that value.
    ends = [
        goal + (w - goal) * 0.5**steps
        for goal, steps in [(1 + own[0] - shared, 1), (5 + own[1] - shared, 3)]
    ]
    assert trained(strategy="scaffold", rounds=2) == pytest.approx(sum(ends) / 2)
    # FedAvg drifts towards the client with more steps. SCAFFOLD finds the mean of the optima.
    assert trained(strategy="scaffold", rounds=25) == pytest.approx(3, abs=1e-4)


def test_fedrs():
    # Two logits at 0, and each client has one class. A step moves its own logit by 0.5, and the
    # other's by -0.5 times the restriction.
    module = torch.nn.Linear(1, 2, bias=False)
    torch.nn.init.zeros_(module.weight)
    clients = [(torch.ones(n, 1), torch.full((n,), label)) for n, label in [(1, 0), (3, 1)]]
    settings = {"rounds": 1, "learning_rate": 1, "strategy": "fedrs", "restriction": 0.2}
    found = Federation(module, **settings).fit(clients).module_.weight.flatten().tolist()
    assert found == pytest.approx([(0.5 - 3 * 0.1) / 4, (-0.1 + 3 * 0.5) / 4])


def test_server_momentum():
    w = 0.5 * FIRST
    expected = w + 0.5 * (0.9 * FIRST + averaged_update(w))
    found = trained(server_optimizer="momentum", server_learning_rate=0.5, rounds=2)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["adam", "yogi", "adagrad"])
def test_adaptive_server_optimizers(kind):
    first, second = (FIRST, FIRST**2) if kind == "adagrad" else (0.1 * FIRST, 0.01 * FIRST**2)
    w = first / (math.sqrt(second) + 1e-3)
    update = averaged_update(w)
    first, second = {
        "adam": (0.9 * first + 0.1 * update, 0.99 * second + 0.01 * update**2),
        "yogi": (0.9 * first + 0.1 * update, second + 0.01 * update**2),
        "adagrad": (update, second + update**2),
    }[kind]
    found = trained(server_optimizer=kind, server_learning_rate=1, rounds=2)
    assert found == pytest.approx(w + first / (math.sqrt(second) + 1e-3), abs=1e-8)
