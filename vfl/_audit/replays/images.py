"""The coordinator reads a served client's images out of the changes in a network's first layer.

If one example alone activates a unit, its weights' change over its bias's is that example (Phong
et al., IEEE TIFS 2018).
"""

import contextlib
import importlib.util
import warnings

import numpy as np
from sklearn.datasets import load_digits

import vfl
from vfl._audit.claims import Scores, UncheckedError, claim
from vfl._audit.runs import Evidence, Sample
from vfl._audit.sites import serving
from vfl._audit.tables import LEAD
from vfl._base.arrays import Matrix
from vfl._horizontal.membership import Join
from vfl._horizontal.protocol import Learner

_EACH, _ROUNDS = 4, 3


def _share_found(guesses: Matrix) -> float:
    images = load_digits().data[_EACH : 2 * _EACH]
    return float(np.mean([(np.abs(guesses - one).max(axis=1) < 0.5).any() for one in images]))


def _attack(*budgets: vfl.DP | None, shared: bool = False) -> float:
    if not importlib.util.find_spec("torch"):
        raise UncheckedError("a Federation needs torch: pip install 'vfl[torch]'")
    import torch

    from vfl._horizontal.neural.learner import ModuleLearner
    from vfl._horizontal.neural.trainer import trainer_for
    from vfl.horizontal import Federation

    digits = load_digits()
    x, y = torch.tensor(digits.data / 8 - 1), torch.tensor(digits.target)
    own, theirs = (x[:_EACH], y[:_EACH]), (x[_EACH : 2 * _EACH], y[_EACH : 2 * _EACH])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    module, changes = torch.nn.Sequential(*layers).double(), [np.ones((1, 65))]

    def learner(join: Join) -> Learner:
        trainer = trainer_for(module, None, "cpu", private=bool(join.budget), batch_norm="averaged")
        client = ModuleLearner(LEAD, trainer, trainer.dataset(LEAD, theirs))
        client.unsafe_share_models = shared
        return client

    def keep(round: int, trained: torch.nn.Module) -> None:
        weight, bias, *_ = (parameter.detach().numpy() for parameter in trained.parameters())
        seen.append(np.column_stack([weight, bias]))

    with serving({"digits": learner}) as sites, warnings.catch_warnings(action="ignore"):
        for budget in budgets:
            seen: list[Matrix] = []
            keep(0, module)
            model = Federation(module, rounds=_ROUNDS, privacy=budget, unsafe_share_models=True)
            with contextlib.suppress(vfl.Error):
                model.fit([own, sites.remote("digits")], on_round=keep)
            changes += [*np.diff(seen, axis=0)]
    moved = (units := np.vstack(changes))[np.abs(units[:, -1]) > 1e-7]
    return _share_found((moved[:, :-1] / moved[:, -1:] + 1) * 8)


@claim(
    "Each unit's change is divided by its bias's, in a Federation with no budget, a token one and "
    "an epsilon of 8. Control: the client is served with unsafe_share_models",
    [Sample("a served module", lambda: _attack(None, vfl.DP(100, 0.1), vfl.DP(8)))],
)
def a_federation_does_not_give_a_served_clients_images(evidence: Evidence) -> Scores:
    real, prior = evidence.sample.play(), _share_found(load_digits().data[2 * _EACH :])
    control = _attack(None, shared=True)
    return Scores("share of images with every pixel right", prior, real, control, prior + 0.05, 0.7)
