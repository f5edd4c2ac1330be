"""A checkpoint folder goes on with the task that wrote it, and with no other."""

import json
import shutil
import warnings

import pytest
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import nn
from torch.utils.data import Dataset

import vfl
from tests.horizontal.test_federation import CLIENTS, X, Y, fit, network, vector
from tests.horizontal.test_transformers import SENTENCES, TEXTS, bert, hf, thirds
from tests.horizontal.test_transformers import tokenizer as tokenizer
from tests.support import SAMPLES
from vfl._horizontal.neural.rounds import RoundRunner
from vfl.horizontal import Federation, Forgettable, Transformer

A, B, C = zip(X[:60].chunk(3), Y[:60].chunk(3), strict=True)
WEIGHTED = nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.json")}


def changed_at(tensor, row):
    tensor = tensor.clone()
    tensor[row] = 1 - tensor[row]
    return tensor


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"clients": [A, B, (C[0], 1 - C[1])]}, "client 3's data has changed"),
        ({"clients": [A, (B[0], changed_at(B[1], 7)), C]}, "client 2's data has changed"),
        ({"clients": [(changed_at(A[0], 19), A[1]), B, C]}, "client 1's data has changed"),
        ({"clients": [B, A, C]}, "client 1's data has changed"),
        ({"loss": WEIGHTED}, "another loss"),
        ({"loss": nn.CrossEntropyLoss(label_smoothing=0.1)}, "another loss"),
        ({"loss": nn.CrossEntropyLoss(ignore_index=255)}, "another loss"),
        ({"module": network(nn.ReLU())}, "module that differs in its 'layers'"),
        ({"module": network(nn.Dropout(0.2))}, "module that differs in its '1.p'"),
    ],
)
def test_another_task_is_refused_and_the_first_can_still_go_on(tmp_path, other, cause):
    first = {"module": network(nn.Dropout(0.1)), "clients": [A, B, C]}
    fit(**first, rounds=1, checkpoint=tmp_path)
    before = files(tmp_path)
    with pytest.raises(vfl.Error, match=cause):
        fit(**first | other, checkpoint=tmp_path)
    assert files(tmp_path) == before
    # The same loss under another name is the same task.
    resumed = fit(**first, loss=nn.CrossEntropyLoss(), checkpoint=tmp_path)
    assert vector(resumed.module_).equal(vector(fit(**first).module_))


def test_unlearning_refuses_the_checkpoint_of_another_task(tmp_path):
    model = fit(clients=[Forgettable(A, label=0), B, C], checkpoint=tmp_path)
    with pytest.raises(vfl.Error, match="client 2's data has changed"):
        model.unlearn(clients=[Forgettable(A, label=0), (B[0], 1 - B[1]), C])


def test_a_transformers_checkpoint_of_another_task_is_refused(tmp_path):
    module = Transformer(bert(), tuning="full")
    fit(module, thirds(SENTENCES), rounds=1, checkpoint=tmp_path)
    flipped = [row | {"labels": 1 - row["labels"]} for row in SENTENCES]
    with pytest.raises(vfl.Error, match="data has changed"):
        fit(module, thirds(flipped), checkpoint=tmp_path)
    with pytest.raises(vfl.Error, match="module that differs"):
        other = Transformer(bert(num_attention_heads=4), tuning="full")
        fit(other, thirds(SENTENCES), checkpoint=tmp_path)


def test_a_model_that_masks_its_tokens_anew_goes_on(tmp_path, tokenizer):
    module = Transformer(bert(hf.BertForMaskedLM), tokenizer, tuning="full")
    first = fit(module, thirds(TEXTS), rounds=1, checkpoint=tmp_path).history_
    assert fit(module, thirds(TEXTS), checkpoint=tmp_path).history_[:1].equals(first)


class Augmented(Dataset):
    def __init__(self, inputs, labels):
        self.inputs, self.labels = inputs, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, at):
        return self.inputs[at] + 0.1 * torch.randn(4), self.labels[at]


def test_inputs_that_are_drawn_anew_go_on_and_their_labels_are_still_compared(tmp_path):
    first = fit(clients=[Augmented(*A), B, C], rounds=1, checkpoint=tmp_path).history_
    with pytest.raises(vfl.Error, match="client 1's data has changed"):
        fit(clients=[Augmented(A[0], 1 - A[1]), B, C], checkpoint=tmp_path)
    assert fit(clients=[Augmented(*A), B, C], checkpoint=tmp_path).history_[:1].equals(first)


def test_checkpoints_of_format_2_go_on(tmp_path):
    shutil.copytree(SAMPLES / "federation-v2", tmp_path, dirs_exist_ok=True)
    settings = {"clients": [A, B, C], "loss": WEIGHTED, "strategy": "scaffold"}
    with pytest.raises(vfl.Error, match="client 3's data has changed"):
        fit(**settings | {"clients": [A, B, (C[0], 1 - C[1])]}, checkpoint=tmp_path)
    resumed = fit(**settings, checkpoint=tmp_path)
    torch.testing.assert_close(vector(resumed.module_), vector(fit(**settings).module_))


@pytest.mark.parametrize("norm", [nn.utils.parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_buffers_that_training_changes_may_start_otherwise_and_constant_ones_not(tmp_path, norm):
    def module(scale):
        layer = norm(nn.Linear(4, 2))
        layer.register_buffer("scale", torch.tensor(scale))
        return layer

    settings = {"privacy": vfl.DP(2, 1e-4, level="client"), "checkpoint": tmp_path}
    fit(module(1.0), **settings)
    with pytest.warns(vfl.DataWarning, match="2 rounds already"):
        fit(module(1.0), **settings)
    with pytest.raises(vfl.Error, match="differs in its 'scale'"):
        fit(module(2.0), **settings)


@pytest.mark.full_size
@pytest.mark.parametrize("rounds", [4, 40])
def test_one_with_no_mean_class_weight_pays_for_it_and_loses_no_round(
    tmp_path, monkeypatch, rounds
):
    def stop(round, module):
        if round == 2:
            raise InterruptedError

    settings = {"privacy": vfl.DP(2, 1e-5), "local_steps": 2, "loss": WEIGHTED, "n_jobs": 1}
    model = Federation(network(), rounds=4, checkpoint=tmp_path, **settings)
    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(RoundRunner, "weighs_classes", False)  # As in format 1.
        model.fit(CLIENTS, on_round=stop)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(rounds=rounds).fit(CLIENTS)
    assert len(model.history_) == 4
    assert 1.99 < model.epsilon_ <= 2


@pytest.mark.filterwarnings("ignore:The privacy budget ran out")
def test_one_of_format_1_takes_class_weights_and_is_compared_from_then_on(tmp_path):
    shutil.copytree(SAMPLES / "federation-v1", tmp_path, dirs_exist_ok=True)
    settings = {"privacy": vfl.DP(2, 1e-4), "local_steps": 2, "rounds": 3, "checkpoint": tmp_path}
    settings |= {"strategy": "scaffold", "server_optimizer": "yogi"}
    assert fit(**settings, loss=WEIGHTED).epsilon_ <= 2
    assert {json.loads(data)["version"] for data in files(tmp_path).values()} == {2}
    with pytest.raises(vfl.Error, match="another loss"):
        fit(**settings)
