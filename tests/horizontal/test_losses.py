"""What training and its history make of a loss, in every kind of job."""

import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional

import vfl
from tests.horizontal.test_transformers import SENTENCES, TAGGED, bert, hf, thirds
from vfl._horizontal.neural.per_example import clipped_sum, total_divisor
from vfl._horizontal.neural.trainer import trainer_for
from vfl.horizontal import Federation, Gossip, Hierarchy, Transformer, adapt_batch_norm

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")
_random = np.random.default_rng(0)
X = torch.tensor(_random.normal(size=(4000, 3)), dtype=torch.float32)
RARE = (torch.tensor(_random.random(4000)) < torch.sigmoid(1.5 * X[:, 0] - 3.5)).long()
SIGN = (X[:, 0] > 0).long()
WEIGHTS = torch.tensor([1.0, 15.0])
KINDS = ["federation", "gossip", "hierarchy"]


def zeros(outputs):
    module = nn.Linear(3, outputs)
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


def fit(kind, module, data, validation=None, **settings):
    clients = list(zip(*(part.chunk(4) for part in data), strict=True))
    settings = {"rounds": 1, "batch_size": 9999, "random_state": 0} | settings
    if kind == "gossip":
        open = {"unsafe_share_models": "privacy" not in settings}
        return Gossip(module, graph="complete", **open, **settings).fit(clients, validation)
    if kind == "hierarchy":
        model = Hierarchy(module, edge_rounds=1, n_jobs=1, **settings)
        return model.fit([clients[:2], clients[2:]], validation)
    return Federation(module, n_jobs=1, **settings).fit(clients, validation)


def one_logit(loss):
    return lambda outputs, targets: loss(outputs[:, 0], targets.float())


WEIGHTED = {
    "module": (2, nn.CrossEntropyLoss(WEIGHTS)),
    "function": (2, lambda o, y: functional.nll_loss(o.log_softmax(1), y, WEIGHTS)),
    "pos_weight": (1, one_logit(nn.BCEWithLogitsLoss(pos_weight=WEIGHTS[1]))),
}


@pytest.mark.parametrize(
    ("kind", "loss", "settings"),
    [
        ("federation", "module", {}),
        ("federation", "pos_weight", {"aggregation": "plain"}),
        ("gossip", "function", {}),
        ("hierarchy", "module", {}),
    ],
)
def test_under_a_budget_class_weights_give_the_step_that_they_give_with_none(kind, loss, settings):
    """No example's own gradient reaches this clip, though a weighted one would."""
    outputs, loss = WEIGHTED[loss]
    plain, privacy = zeros(outputs), vfl.DP(50, 1e-6, clip=4)
    loss(plain(X), RARE).backward()
    settings = {"loss": loss, "privacy": privacy, "learning_rate": 1, **settings}
    model = fit(kind, zeros(outputs), (X, RARE), **settings)
    found, expected = (
        torch.cat([m.weight.flatten(), m.bias]).detach() for m in (model.module_, _stepped(plain))
    )
    assert (found - expected).norm() < 0.25 * expected.norm()
    assert model.epsilon_ <= 50


def test_rows_of_probabilities_are_weighted_after_clipping():
    loss, targets = nn.CrossEntropyLoss(WEIGHTS), torch.tensor([[1.0, 0], [0, 1], [0.75, 0.25]])
    trainer = trainer_for(zeros(2), loss, "cpu", private=True)
    data = trainer.dataset("own", (X[:3], targets))
    norms = [np.linalg.norm(clipped_sum(trainer, data, np.array([row]), 1e-3)) for row in range(3)]
    assert norms == pytest.approx([1 / 15, 1, 4.5 / 15])
    # With nothing clipped, the sum over its divisor is torch's gradient.
    loss((plain := zeros(2))(X[:3]), targets).backward()
    found = 99 * clipped_sum(trainer, data, np.arange(3), 99) / total_divisor(trainer, data)
    np.testing.assert_allclose(found, [*plain.weight.grad.flatten(), *plain.bias.grad], atol=1e-5)


def test_class_weights_hold_for_a_transformer():
    """With no weight on class 0, its examples must move nothing."""
    module, loss = Transformer(bert(), tuning="full"), nn.CrossEntropyLoss(torch.tensor([0.0, 1]))
    trainer = trainer_for(module, loss, "cpu", private=True)
    rows = [row | {"labels": label} for label in (0, 1) for row in SENTENCES[:1]]
    with trainer.training(trainer.weights.read(), 0):
        norms = [
            np.linalg.norm(
                clipped_sum(trainer, trainer.dataset("own", rows), np.array([row]), 1e-3)
            )
            for row in (0, 1)
        ]
    assert norms == pytest.approx([0, 1])
    model = Federation(module, loss=nn.CrossEntropyLoss(WEIGHTS), privacy=vfl.DP(2), rounds=1)
    assert "class weights" in " ".join(model.fit([SENTENCES] * 3).disclosures_["coordinator"])


def _stepped(module):
    torch.optim.SGD(module.parameters(), 1).step()
    return module


@pytest.mark.full_size
def test_under_a_budget_a_rare_class_is_found_as_scikit_learn_finds_it():
    settings = {"local_steps": 40, "batch_size": 200, "learning_rate": 0.5}
    settings |= {"loss": WEIGHTED["module"][1], "privacy": vfl.DP(8, 1e-6, clip=3)}
    model = fit("federation", zeros(2), (X, RARE), **settings)
    pooled = LogisticRegression(class_weight={0: 1, 1: 15}).fit(X, RARE).predict(X)
    found = model.module_(X).argmax(1).numpy()
    assert found[RARE == 1].mean() == pytest.approx(pooled[RARE == 1].mean(), abs=0.1)
    assert (found == pooled).mean() > 0.9
    assert "class weights" in " ".join(model.disclosures_["coordinator"])


def cox(risks, times):
    ordered = risks[:, 0][times.argsort(descending=True)]
    return (ordered.logcumsumexp(0) - ordered).mean()


def ranking(scores, labels):
    pairs = functional.softplus(scores[None, :, 0] - scores[:, None, 0])
    return (pairs * (labels[:, None] > labels[None])).mean()


def normalised_by_hand(logits, labels):
    each = functional.cross_entropy(logits, labels, reduction="none")
    return (each * WEIGHTS[labels]).sum() / WEIGHTS[labels].sum()


def balanced_in_each_batch(logits, labels):
    return functional.cross_entropy(logits, labels, 1 / (1 + labels.bincount(minlength=2)))


def dice(logits, labels):
    probabilities = logits[:, 0].sigmoid()
    return 1 - 2 * (probabilities * labels).sum() / (probabilities.sum() + labels.sum())


@pytest.mark.parametrize(
    ("kind", "loss", "targets"),
    [
        *((kind, cox, X[:, 0].exp()) for kind in KINDS),
        ("federation", ranking, RARE),
        ("federation", dice, RARE),
        ("federation", normalised_by_hand, RARE),
        ("federation", balanced_in_each_batch, RARE),
        # With no rare example, or the refusal would tell that there is one.
        *(("federation", loss, 0 * RARE) for loss in (ranking, normalised_by_hand)),
    ],
)
def test_a_loss_that_couples_examples_is_refused_at_record_level(kind, loss, targets):
    with pytest.raises(vfl.Error, match="couples the examples"):
        fit(kind, zeros(2), (X[:400], targets[:400]), loss=loss, privacy=vfl.DP(2, 1e-6))


def test_a_transformers_loss_that_couples_examples_is_refused():
    model = Federation(Transformer(bert()), loss=ranking, privacy=vfl.DP(2), rounds=1, n_jobs=1)
    with pytest.raises(vfl.Error, match="couples the examples"):
        model.fit([SENTENCES] * 3)


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        (nn.CrossEntropyLoss(reduction="sum"), SIGN),
        (nn.CrossEntropyLoss(WEIGHTS, ignore_index=-1), RARE.where(X[:, 1] > 0, -1)),
        (lambda o, y: (functional.cross_entropy(o, y, reduction="none") * WEIGHTS[y]).mean(), RARE),
        (nn.HuberLoss(), X[:, :2]),
        (nn.BCEWithLogitsLoss(pos_weight=WEIGHTS), (X[:, :2] > 1).float()),
    ],
)
def test_a_sum_or_mean_of_each_examples_own_loss_is_accepted(loss, targets):
    privacy, data = vfl.DP(2, 1e-6), (X[:400], targets[:400])
    assert fit("federation", zeros(2), data, loss=loss, privacy=privacy).module_.weight.any()


@pytest.mark.parametrize(
    ("kind", "module", "targets", "cause"),
    [
        *((kind, zeros(1), X[:, :1], "one output") for kind in KINDS),
        ("federation", nn.Sequential(zeros(1), nn.Flatten(0)), X[:, 0], "one output"),
        ("federation", zeros(1), SIGN[:, None].float(), "one output"),
        ("federation", zeros(2), X[:, :2], "neither classes"),
        ("federation", zeros(3), (X > 0).float(), "neither classes"),
    ],
)
def test_the_default_loss_is_refused_where_it_is_no_classifiers(kind, module, targets, cause):
    with pytest.raises(vfl.Error, match=f"{cause}.*MSELoss"):
        fit(kind, module, (X, targets))


def test_adapting_refuses_the_default_loss_where_it_does_not_fit():
    with pytest.raises(vfl.Error, match="one output"):
        adapt_batch_norm(nn.Sequential(nn.BatchNorm1d(3), zeros(1)), (X, X[:, :1]), epochs=1)


class OneBag(nn.Linear):
    def forward(self, bag):
        [rows] = bag
        return super().forward(rows).mean(0, keepdim=True)


def test_soft_labels_and_modules_that_take_one_example_at_a_time_are_accepted():
    assert fit("federation", zeros(3), (X, X.softmax(1))).history_.loss[1] > 1
    bags = [(X[:size], SIGN[size]) for size in (2, 3, 5)]
    model = Federation(OneBag(3, 2), rounds=1, batch_size=1, n_jobs=1).fit([bags] * 3)
    assert model.history_.loss[1] > 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-5, 1e3, 1e9])
def test_the_history_has_a_loss_of_any_size(kind, scale):
    targets, settings = scale * X[:, :1], {"loss": nn.MSELoss(), "learning_rate": 1e-6}
    found = fit(kind, zeros(1), (X, targets), **settings).history_.loss[1]
    assert found == pytest.approx(float(targets.double().square().mean()), rel=1e-5, abs=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("probabilities", [False, True])
def test_one_logit_is_scored_by_its_sign(kind, probabilities):
    module = nn.Sequential(zeros(1), nn.Sigmoid() if probabilities else nn.Identity())
    loss = one_logit(nn.BCELoss() if probabilities else nn.BCEWithLogitsLoss())
    model = fit(kind, module, (X, SIGN), (X, SIGN), loss=loss)
    expected = ((model.module_[0](X)[:, 0] > 0) == SIGN).double().mean()
    assert model.history_.validation_accuracy[1] == pytest.approx(float(expected), abs=1e-3)
    assert expected > 0.95


def test_a_regression_on_whole_numbers_has_no_accuracy():
    model = fit("federation", zeros(1), (X, SIGN), (X, SIGN), loss=one_logit(nn.MSELoss()))
    assert math.isnan(model.history_.validation_accuracy[1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ignored", [-100, 1])
def test_ignored_labels_count_in_no_figure(kind, ignored):
    """Some batches have no label at all."""
    module, loss = zeros(3), nn.CrossEntropyLoss(ignore_index=ignored)
    labels = 2 * SIGN[:400]
    labels[:95] = labels[::3] = ignored
    data, known = (X[:400], labels), labels != ignored
    model = fit(kind, module, data, data, loss=loss, batch_size=10, learning_rate=1e-6)
    outputs, found = model.module_(X[:400]).detach(), model.history_.loc[1]
    assert found.loss == pytest.approx(math.log(3), rel=1e-4)
    assert found.validation_loss == pytest.approx(float(loss(outputs, labels)), rel=1e-5)
    expected = (outputs.argmax(1) == labels)[known].double().mean()
    assert found.validation_accuracy == pytest.approx(float(expected), abs=0.01)


def test_a_round_has_no_loss_if_one_of_its_clients_has_none():
    labels = SIGN[:400].where(torch.arange(400) >= 100, -100)
    assert math.isnan(fit("federation", zeros(2), (X[:400], labels)).history_.loss[1])


def test_a_weighted_validation_loss_does_not_depend_on_the_batches():
    loss = nn.CrossEntropyLoss(WEIGHTS)
    model = fit("federation", zeros(2), (X, RARE), (X, RARE), loss=loss, batch_size=50)
    expected = loss(model.module_(X), RARE).item()
    assert model.history_.validation_loss[1] == pytest.approx(expected, rel=1e-5)


def test_a_transformers_own_ignored_label_counts_in_no_figure():
    def loss(logits, labels):
        known = labels.clamp(min=0).flatten()
        return functional.cross_entropy(logits.flatten(0, 1), known, ignore_index=0)

    module = Transformer(bert(hf.BertForTokenClassification), tuning="full")
    model = Federation(module, loss=loss, rounds=1, n_jobs=1).fit(thirds(TAGGED), TAGGED)
    hits = [
        model.module_(input_ids=torch.tensor([row["input_ids"]]))
        .logits[0]
        .argmax(1)[torch.tensor(row["labels"]) == 1]
        for row in TAGGED
    ]
    assert model.history_.validation_accuracy[1] == pytest.approx(torch.cat(hits).double().mean())
