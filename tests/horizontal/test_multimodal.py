import copy
import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.utils.data import Subset, default_collate

import vfl
from tests.support import ROOT
from vfl._horizontal.multimodal import noise
from vfl._horizontal.neural import per_example
from vfl._horizontal.neural.trainer import Trainer
from vfl.horizontal import (
    ConvGRUEncoder,
    Federation,
    Forgettable,
    GridResults,
    GRUEncoder,
    MLPEncoder,
    MultimodalClassifier,
    MultimodalDataset,
    adapt_batch_norm,
    classification_scores,
    corrupt_labels,
    drop_labels,
    drop_modalities,
    iid_partition,
    membership_auc,
    run_grid,
)

torch.set_num_threads(1)
FUSIONS = ["attention", "concatenation"]
_random = np.random.default_rng(0)
RAGGED = {
    "sound": [None if n == 0 else _random.normal(size=(n, 3)) for n in (37, 16, 3, 0, 21, 0)],
    "words": [None if n == 0 else _random.normal(size=(n, 2)) for n in (1, 0, 5, 2, 4, 0)],
    "photo": [*_random.normal(size=(5, 4)), None],
}
LABELS = [0, 1, 2, 0, 1, 2]
EXAMPLES = MultimodalDataset(RAGGED, LABELS)
BITS = _random.integers(2, size=(2, 160))
PAIRS = MultimodalDataset(
    dict(zip("ab", 2 * BITS[..., None] - 1 + _random.normal(0, 0.2, (2, 160, 1)), strict=True)),
    2 * BITS[0] + BITS[1],
)
"""Each modality has one bit of the class."""
CLIENTS = iid_partition(Subset(PAIRS, range(120)), 3, random_state=0)
HELD_OUT = Subset(PAIRS, range(120, 160))
QUICK = {"rounds": 3, "optimizer": "adamw", "learning_rate": 0.03, "batch_size": 20, "n_jobs": 1}


def classifier(fusion, dropout=0.1):
    torch.manual_seed(0)
    encoders = {
        "sound": ConvGRUEncoder(3, width=5, filters=2, dropout=dropout),
        "words": GRUEncoder(2, width=5),
        "photo": MLPEncoder(4, width=5, dropout=dropout),
    }
    sizes = {"heads": 2, "attention_units": 7, "dropout": dropout}
    return MultimodalClassifier(encoders, 3, fusion=fusion, **sizes)


def build(fusion):
    encoders = {name: MLPEncoder(1, width=8) for name in "ab"}
    return MultimodalClassifier(encoders, 4, fusion=fusion, heads=2, attention_units=4)


def labels_of(dataset):
    return np.array([int(dataset[at][-1]) for at in range(len(dataset))])


def test_membership_adapting_and_splitting_take_multimodal_examples():
    torch.manual_seed(0)
    module = build("attention")
    module.head.insert(1, nn.BatchNorm1d(64))
    forgotten, kept = Forgettable(HELD_OUT, label=2).split()
    assert {*labels_of(forgotten)} == {2} and {*labels_of(kept)} == {0, 1, 3}
    adapted, seen = adapt_batch_norm(module, HELD_OUT), []
    adapted.head[0].register_forward_hook(lambda *call: seen.append(call[-1]))
    inside, outside = (
        adapted(**default_collate(list(part))[0]).log_softmax(1)[:, 2]
        for part in (forgotten, Forgettable(CLIENTS[0], label=2).split()[0])
    )
    expected = (inside[:, None] > outside).double().mean().item()
    assert membership_auc(adapted, forgotten, CLIENTS[0]) == pytest.approx(expected)
    adapted(**default_collate(list(HELD_OUT))[0])
    torch.testing.assert_close(adapted.head[1].running_mean, seen[-1].mean(0))


def plain_logits(module, at):
    """One example, with no padding, masks or batches."""
    states = []
    for name, encoder in zip(RAGGED, module.encoders, strict=True):
        if RAGGED[name][at] is None:
            states.append(torch.zeros(0, 5))
            continue
        steps = torch.atleast_2d(torch.tensor(RAGGED[name][at], dtype=torch.float32))
        if name == "sound":
            rows = torch.cat([steps, torch.zeros(max(0, 8 - len(steps)), 3)]).T
            for layer in encoder.convolutions:
                rows = nn.functional.conv1d(rows, layer.weight[:, :, 0], layer.bias, padding=2)
                rows = nn.functional.max_pool1d(rows.relu(), 2)
            steps = rows.T
        states.append(encoder.layers(steps) if name == "photo" else encoder.gru(steps)[0])
    if not hasattr(module.fusion, "score"):
        return module.head(torch.cat([s.mean(0) if len(s) else torch.zeros(5) for s in states]))
    joined = torch.cat(states)
    return module.head((module.fusion.score(joined).softmax(0).T @ joined).flatten())


@pytest.mark.parametrize("fusion", FUSIONS)
def test_a_padded_batch_gives_each_example_its_own_plain_logits(fusion):
    module, (inputs, _) = classifier(fusion).eval(), default_collate(list(EXAMPLES))
    inputs["sound"][1, 16:] = inputs["words"][1] = torch.nan
    logits = module(**inputs)
    torch.testing.assert_close(logits, torch.stack([plain_logits(module, at) for at in range(6)]))
    logits.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters())
    # A modality may be left out, and so may a length.
    alone = module(sound=inputs["sound"][1:2, :16], photo=inputs["photo"][1:2])
    torch.testing.assert_close(alone[0], logits[1])


def test_the_activity_model_has_the_published_size():
    module = MultimodalClassifier({"a": ConvGRUEncoder(3), "g": ConvGRUEncoder(3)}, 6)
    assert sum(parameter.numel() for parameter in module.parameters()) == 420_684


@pytest.mark.parametrize("fusion", FUSIONS)
def test_private_gradients_match_one_example_at_a_time(fusion):
    module, expected = classifier(fusion, dropout=0), 0
    for example in EXAMPLES:
        inputs, target = default_collate([example])
        loss = nn.functional.cross_entropy(module(**inputs), target)
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, module.parameters())])
        expected += gradient / gradient.norm().clamp(min=0.5)
    trainer = Trainer(module, None, "cpu", private=True)
    total = per_example.clipped_sum(trainer, EXAMPLES, np.arange(6), 0.5)
    np.testing.assert_allclose(total, expected, atol=1e-5)


def test_the_classifier_trains_under_record_level_privacy():
    clients, module = iid_partition(EXAMPLES, 3, random_state=0), classifier("attention")
    settings = {"rounds": 1, "local_steps": 1, "privacy": vfl.DP(2, 1e-5), "n_jobs": 1}
    assert 0 < Federation(module, **settings).fit(clients).epsilon_ <= 2


class Centred(nn.Module):
    """Its mean is over the padding too."""

    width = 3

    def forward(self, steps, lengths):
        return steps - steps.mean(1, keepdim=True), lengths


@pytest.mark.parametrize("first", [RAGGED["sound"][0], None], ids=["present", "missing"])
def test_record_level_privacy_refuses_an_encoder_that_reads_the_padding(first):
    torch.manual_seed(0)
    data = MultimodalDataset({"sound": [first, RAGGED["sound"][0]]}, [0, 1])
    module = MultimodalClassifier({"sound": Centred()}, 2, fusion="concatenation")
    with pytest.raises(vfl.Error, match="depends on its padding"):
        Federation(module, privacy=vfl.DP(2)).fit([data] * 3)


def test_a_client_loses_a_modality_in_all_of_its_examples():
    left = drop_modalities(dict.fromkeys(range(500), Subset(PAIRS, [0, 1])), 0.4, random_state=0)
    held = np.array([[[int(x[f"{m}_length"]) for m in "ab"] for x, _ in v] for v in left.values()])
    assert (held[:, 0] == held[:, 1]).all()
    assert held.any(2).all()
    assert len(left) / 500 == pytest.approx(1 - 0.4**2, abs=0.05)
    np.testing.assert_allclose(held[:, 0].sum(0) / 500, 0.6, atol=0.06)
    for view, (has_a, _) in zip(left.values(), held[:, 0], strict=True):
        assert torch.equal(view[0][0]["a"], PAIRS[0][0]["a"] * has_a)
    assert PAIRS[0][0]["a"].all()


def test_a_client_that_keeps_only_padding_is_left_out():
    photo_and_words = Subset(EXAMPLES, [3])
    left = drop_modalities([photo_and_words] * 100, 0.5, random_state=0)
    assert all(view[0][0]["photo_length"] + view[0][0]["words_length"] for view in left)


def test_labels_are_dropped_one_by_one():
    data = [(torch.zeros(1), at) for at in range(2000)]
    first, second = map(labels_of, drop_labels([data, data], 0.3, random_state=0))
    assert len(first) / 2000 == pytest.approx(0.7, abs=0.03)
    assert len(np.intersect1d(first, second)) / 2000 == pytest.approx(0.49, abs=0.03)
    assert drop_labels([data], 1) == []


@pytest.mark.parametrize("classes", [2, 3, 6])
def test_wrong_labels_are_drawn_for_each_example(classes):
    truth = np.arange(1200) % classes
    data = [(0, label) for label in truth]
    first, second = map(labels_of, corrupt_labels([data, data], 0.3, random_state=0))
    assert (first != second).any()
    for label in range(classes):
        assert (first[truth == label] != label).mean() == pytest.approx(0.3, abs=0.1)
    assert (labels_of(corrupt_labels([data[:60]], 1, random_state=0)[0]) != truth[:60]).all()


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_each_class_can_be_mistaken_evenly_for_some_others(classes):
    generator, cells = np.random.default_rng(0), classes * (classes - 1)
    tables = np.array([noise._transition_matrix(classes, generator) for _ in range(200)])
    np.testing.assert_allclose(tables.sum(2), 1)
    assert not tables.diagonal(axis1=1, axis2=2).any()
    assert ((tables == 0) | (tables == tables.max(2, keepdims=True))).all()
    if classes == 10:
        spared = (1 - 1 / cells) ** round(0.4 * cells)
        assert np.count_nonzero(tables) / 200 / cells == pytest.approx(spared, abs=0.01)


def test_scores_match_scikit_learn():
    generator = np.random.default_rng(0)
    truth = generator.choice(4, 200, p=[0.6, 0.2, 0.15, 0.05])
    logits = torch.tensor(np.eye(4)[truth] + generator.normal(size=(200, 4)))
    module, predicted = nn.Sequential(nn.Dropout(), nn.Identity().eval()), logits.argmax(1)
    assert classification_scores(module, (logits, truth)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, predicted),
            "uar": metrics.balanced_accuracy_score(truth, predicted),
            "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
            "auc": metrics.roc_auc_score(truth, logits.softmax(1), multi_class="ovr"),
        }
    )
    assert [layer.training for layer in module] == [True, False]

    rows = (logits.numpy() + generator.normal(size=(200, 4)) > 0).astype(int)
    assert classification_scores(module, (logits, rows)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(rows, logits > 0),
            "uar": metrics.recall_score(rows, logits > 0, average="macro"),
            "macro_f1": metrics.f1_score(rows, logits > 0, average="macro"),
            "auc": metrics.roc_auc_score(rows, logits),
        }
    )
    one_class = classification_scores(module, (logits[:9], np.zeros(9, int)))
    assert one_class["uar"] == one_class["accuracy"]
    assert np.isnan(one_class["auc"])


def test_a_grid_gives_what_federations_of_its_own_would(tmp_path):
    seen, settings = [], {**QUICK, "aggregation": "plain"}
    grid = {"strategies": ["fedopt"], "noise": {"wrong_labels": [0, 0.8]}, "seeds": [3, 4]}
    results = run_grid(build, CLIENTS, HELD_OUT, on_result=seen.append, **grid, **settings)
    pd.testing.assert_frame_equal(pd.DataFrame(seen), results.runs)
    assert len(results.runs) == 8

    torch.manual_seed(4)
    server = {"server_optimizer": "momentum", "server_learning_rate": 0.5}
    alone = Federation(build("concatenation"), random_state=4, **server, **settings)
    alone.fit(corrupt_labels(CLIENTS, 0.8, random_state=4))
    assert classification_scores(alone.module_, HELD_OUT).items() <= seen[-1].items()

    cell = results.table.loc["fedopt", "concatenation", "wrong_labels", 0.8]["auc"]
    pair = [seen[3]["auc"], seen[7]["auc"]]
    assert list(cell) == pytest.approx([np.mean(pair), np.std(pair, ddof=1)])
    [panel] = results.plot(tmp_path / "grid.png", metric="auc").axes
    assert panel.containers[1][0].get_xydata()[1] == pytest.approx([0.8, np.mean(pair)])
    assert (tmp_path / "grid.png").read_bytes().startswith(b"\x89PNG")
    [panel] = GridResults(results.runs.query("rate == 0")).plot().axes
    assert len(panel.containers) == 2


@pytest.mark.parametrize("agrees", [True, False])
def test_a_run_is_scored_at_its_best_validation_round(agrees):
    validation = [(inputs, label if agrees else 3 - label) for inputs, label in HELD_OUT]
    torch.manual_seed(0)
    federation, rounds = Federation(build("concatenation"), random_state=0, **QUICK), {}
    federation.fit(CLIENTS, on_round=lambda at, module: rounds.update({at: copy.deepcopy(module)}))
    scores = {at: classification_scores(rounds[at], validation)["auc"] for at in (2, 3)}
    best = max(scores, key=scores.get)

    grid = {"fusions": ["concatenation"], "seeds": [0], "metric": "auc", "validate_every": 2}
    results = run_grid(build, CLIENTS, HELD_OUT, validation=validation, **grid, **QUICK)
    [row] = results.runs.to_dict("records")
    assert row["round"] == best
    assert classification_scores(rounds[best], HELD_OUT).items() <= row.items()
    assert row["accuracy"] > 0.75  # One modality alone allows a half.


def grid(**arguments):
    return run_grid(build, CLIENTS, HELD_OUT, **arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MultimodalDataset({"a": [[1.0]]}, [0, 1]), "1 examples, and there are 2"),
        (lambda: MultimodalDataset({"a": [[np.nan]]}, [0]), "NaN"),
        (lambda: MultimodalDataset({"a": [[1], [1, 2]]}, [0, 1]), "from 1 to 2 features"),
        (lambda: MultimodalDataset({"a": ["text"]}, [0]), "real numbers"),
        (lambda: MultimodalDataset({"a": [[1]]}, [-1]), "classes from 0"),
        (lambda: MultimodalDataset({"a": [None]}, [0]), "No example"),
        (lambda: MultimodalDataset({"a_length": [[1]]}, [0]), "cannot name"),
        (lambda: MultimodalClassifier({"a": nn.Linear(1, 1)}, 2), "attribute width"),
        (
            lambda: MultimodalClassifier({"a": GRUEncoder(1), "b": GRUEncoder(1, width=2)}, 2),
            "one width",
        ),
        (lambda: build("sum"), "fusion must be"),
        (lambda: build("attention")(a=torch.ones(1, 1, 1), c=torch.ones(1, 1, 1)), "was given"),
        (lambda: build("attention")(a=torch.ones(1, 1, 9)), "time before"),
        (lambda: build("attention")(a=torch.ones(1, 1, 1), a_length=torch.tensor([2])), "0 to 1"),
        (lambda: drop_modalities([[(0, 0)]], 0.1), "must be a dict"),
        (lambda: drop_labels(CLIENTS, 30), "rate must be"),
        (lambda: drop_labels(PAIRS, 0.1), "list of clients"),
        (lambda: corrupt_labels([[(0, 0.5)]], 0.1), "one class"),
        (lambda: corrupt_labels(CLIENTS, 0.1, n_classes=3), "from 4"),
        (
            lambda: classification_scores(nn.Identity(), (torch.eye(2), torch.tensor([0, 2]))),
            "0 to 1",
        ),
        (lambda: grid(strategies="fedavg"), "list of distinct"),
        (lambda: grid(strategies=["fedsgd"]), "fedopt"),
        (lambda: grid(noise={"typos": [0.1]}), "wrong_labels"),
        (lambda: grid(noise={"missing_labels": [1]}), "leaves 0 of 3"),
        (lambda: grid(checkpoint="folder"), "takes no checkpoint"),
        (lambda: grid(batch_norm="local"), "scores one module"),
        (lambda: grid(batch_norm="pooled", validation=HELD_OUT), "after the last round"),
        (lambda: grid(epochs=2), "argument 'epochs'"),
        (lambda: Federation(build("attention")).fit(CLIENTS, on_round=1), "on_round"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(vfl.Error, match=message):
        call()


@pytest.mark.full_size
def test_the_example_learns_from_both_modalities(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = runpy.run_path(str(ROOT / "examples" / "multimodal.py"))["results"].runs
    assert runs.query("rate == 0")["accuracy"].min() > 0.75
    assert (tmp_path / "multimodal.png").exists()
