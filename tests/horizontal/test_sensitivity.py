"""Record-level privacy needs one more example to move the clipped sum by at most the clip."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.horizontal.test_multimodal import EXAMPLES, classifier
from tests.horizontal.test_transformers import SENTENCES, TEXTS, bert, gpt2
from vfl import Error
from vfl._horizontal.neural import per_example
from vfl._horizontal.neural.privacy_checks import prepare_for_budget
from vfl._horizontal.neural.trainer import trainer_for
from vfl._horizontal.privacy import DP, Budget
from vfl.horizontal import Transformer

CLIP, BASE, ADDED, CLASSES = 0.5, 12, 4, 4


class Made(nn.Module):
    """`forward` is a function of the module and its inputs."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            (self.register_buffer if torch.is_tensor(part) else self.add_module)(name, part)

    def forward(self, x):
        return self.function(self, x)


def linear(inputs=4):
    return nn.Linear(inputs, CLASSES)


def tied_by_assignment():
    module = Made(
        lambda m, x: m.out(m.table(x).mean(1).tanh()), table=nn.Embedding(4, 4), out=linear()
    )
    module.out.weight = module.table.weight
    return module


def recurrent(kind, **options):
    layer = kind(4, 4, batch_first=True, **options)
    return Made(lambda m, x: m.out(m.layer(x)[0][:, -1, :4]), layer=layer, out=linear())


def scripted(module):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return torch.jit.script(module)


def remembering(module, x):
    earlier, module.last = getattr(module, "last", 0), x.detach().mean(0)
    return module.out(x + earlier)


ROWS, STEPS, IMAGES, TOKENS = (4,), (3, 4), (2, 3, 3), None
SEPARABLE = {
    "plain": (ROWS, lambda: nn.Sequential(linear(), nn.LayerNorm(4), nn.ReLU(True), linear())),
    "a layer on the batch and on fixed inputs": (
        ROWS,
        lambda: Made(lambda m, x: m.f(x) @ m.f(m.fixed).T, f=linear(), fixed=torch.randn(4, 4)),
    ),
    "a layer used twice": (ROWS, lambda: Made(lambda m, x: m.f(m.f(x).tanh()), f=linear())),
    "an encoder's weight transposed": (
        ROWS,
        lambda: Made(lambda m, x: functional.linear(m.f(x).tanh(), m.f.weight.T), f=linear()),
    ),
    "an embedding tied through F.linear": (
        TOKENS,
        lambda: Made(
            lambda m, x: functional.linear(m.table(x).mean(1).tanh(), m.table.weight),
            table=nn.Embedding(4, 4),
        ),
    ),
    "an embedding tied by assignment": (TOKENS, tied_by_assignment),
    "positions that the batch shares": (
        STEPS,
        lambda: Made(
            lambda m, x: (x + m.places(torch.arange(3))).tanh().sum(1), places=nn.Embedding(3, 4)
        ),
    ),
    "an embedding scaled by frequency": (
        TOKENS,
        lambda: Made(lambda m, x: m.f(x).sum(1), f=nn.Embedding(4, 4, scale_grad_by_freq=True)),
    ),
    "a sparse embedding": (
        TOKENS,
        lambda: Made(lambda m, x: m.f(x).sum(1), f=nn.Embedding(4, 4, 0, sparse=True)),
    ),
    "a bag of embeddings": (TOKENS, lambda: nn.Sequential(nn.EmbeddingBag(4, 4), linear())),
    "steps folded into the batch": (
        STEPS,
        lambda: Made(lambda m, x: m.f(x.flatten(0, 1)).view(-1, 3, 4).sum(1), f=linear()),
    ),
    "attention with time first": (
        STEPS,
        lambda: Made(
            lambda m, x: m.f(*[x.transpose(0, 1)] * 3)[0].mean(0), f=nn.MultiheadAttention(4, 2)
        ),
    ),
    "a transformer layer": (
        STEPS,
        lambda: Made(
            lambda m, x: m.f(x)[:, 0], f=nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True)
        ),
    ),
    "LSTM": (STEPS, lambda: recurrent(nn.LSTM, bidirectional=True)),
    "GRU": (STEPS, lambda: recurrent(nn.GRU, num_layers=2)),
    "convolution": (
        IMAGES,
        lambda: nn.Sequential(nn.Conv2d(2, 4, 2), nn.GroupNorm(2, 4), nn.Flatten(), linear(16)).to(
            memory_format=torch.channels_last
        ),
    ),
    "weight normalisation": (ROWS, lambda: nn.utils.parametrizations.weight_norm(linear())),
    "a frozen part in TorchScript": (
        ROWS,
        lambda: nn.Sequential(scripted(linear().requires_grad_(False)), linear()),
    ),
    "a branch on values": (
        ROWS,
        lambda: Made(
            lambda m, x: torch.stack([(m.f if row[0] > 0 else m.g)(row) for row in x]),
            f=linear(),
            g=linear(),
        ),
    ),
}
MIXING = {
    "centred in large batches": (
        ROWS,
        lambda: Made(lambda m, x: m.out(x - x.mean(0) * (len(x) > 2)), out=linear()),
    ),
    "mixed in the backward pass": (
        ROWS,
        lambda: Made(
            lambda m, x: (y := m.out(x)) + 9 * (y.mean(0) - y.mean(0).detach()), out=linear()
        ),
    ),
    "remembers its last call": (ROWS, lambda: Made(remembering, out=linear())),
}
MODULES = SEPARABLE | MIXING


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def examples(shape):
    """The last two are outliers."""
    count = BASE + ADDED
    inputs = torch.randint(4, (count, 3)) if shape is TOKENS else torch.randn(count, *shape)
    inputs[-2:] *= 1 if shape is TOKENS else 100
    return inputs, torch.randint(CLASSES, (count,))


def accepted(module, data):
    """The bound must not rest on the checks, which may or may not refuse a module that mixes."""
    trainer = trainer_for(module, None, "cpu", private=True)
    dataset = trainer.dataset("own", data)
    try:
        trainer.check_loss(dataset)
        prepare_for_budget(trainer, dataset, Budget.of(DP(1)))
    except Error:
        if getattr(module, "function", None) is not remembering:
            raise
    return trainer, dataset


def clipped_sum(trainer, dataset, rows):
    with trainer.training(trainer.weights.read(), 0):
        return per_example.clipped_sum(trainer, dataset, np.array(rows), CLIP)


def assert_bounded(trainer, dataset, base=BASE):
    """The sum is in units of the clip. The example is added at either end of the batch."""
    without, rows = clipped_sum(trainer, dataset, range(base)), [*range(base)]
    added = [[[row, *rows], [*rows, row]][row % 2] for row in range(base, len(dataset))]
    ratio = max(np.linalg.norm(clipped_sum(trainer, dataset, each) - without) for each in added)
    print(f"One more example moves the sum by {ratio:.7f} clips")
    assert 0.1 < ratio < 1 + 1e-5  # Torch rounds otherwise in a batch of another size.


@pytest.mark.parametrize("name", MODULES)
def test_one_more_example_moves_the_sum_by_at_most_the_clip(name):
    shape, module = MODULES[name]
    assert_bounded(*accepted(module(), examples(shape)))


@pytest.mark.parametrize("name", MODULES)
def test_the_sum_is_of_autograds_gradients_for_one_example_at_a_time(name):
    shape, make = MODULES[name]
    module, data, expected = make(), examples(shape), 0
    for x, y in zip(*data, strict=True):
        alone = copy.deepcopy(module)
        loss = functional.cross_entropy(alone(x[None]), y[None])
        trained = [p for p in alone.parameters() if p.requires_grad]
        parts = torch.autograd.grad(loss, trained, materialize_grads=True)
        gradient = torch.cat([part.to_dense().flatten() for part in parts])
        expected += gradient / gradient.norm().clamp(min=CLIP)
    found = clipped_sum(*accepted(module, data), range(BASE + ADDED))
    np.testing.assert_allclose(found, expected, atol=1e-4)


class OwnCopy(nn.Linear):
    def __deepcopy__(self, memo):
        twin = OwnCopy(4, 4)
        twin.load_state_dict(self.state_dict())
        return twin


@pytest.mark.filterwarnings("ignore:The .grad attribute")
@pytest.mark.parametrize(
    "make",
    [
        lambda: scripted(linear()),
        lambda: nn.Sequential(scripted(linear()), linear()),
        lambda: OwnCopy(4, 4),
    ],
)
def test_a_module_whose_copies_keep_parameters_of_their_own_gives_no_sum(make):
    with pytest.raises(Error, match="TorchScript"):
        accepted(make(), examples(ROWS))
    trainer = trainer_for(make(), None, "cpu", private=True)
    with pytest.raises(Error, match="TorchScript"):
        clipped_sum(trainer, trainer.dataset("own", examples(ROWS)), range(BASE))


@pytest.mark.parametrize(
    ("shape", "forward"),
    [
        (ROWS, lambda m, x: m.f(x[..., None].squeeze()).log_softmax(dim=1)),
        (STEPS, lambda m, x: m.f(x).squeeze().softmax(dim=1).mul(9).square().sum(-2)),
    ],
    ids=["fails alone", "means something else alone"],
)
def test_a_module_that_squeezes_gives_the_gradients_that_it_has_in_a_batch(shape, forward):
    module, (inputs, targets), expected = Made(forward, f=linear()), examples(shape), 0
    for loss in functional.cross_entropy(module(inputs), targets, reduction="none"):
        parts = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True)
        gradient = nn.utils.parameters_to_vector(parts)
        expected += gradient / gradient.norm().clamp(min=CLIP)
    trainer, dataset = accepted(module, (inputs, targets))
    rows = range(BASE + ADDED)
    np.testing.assert_allclose(clipped_sum(trainer, dataset, rows), expected, atol=1e-4)
    one_by_one = sum(clipped_sum(trainer, dataset, [row]) for row in rows)
    np.testing.assert_allclose(one_by_one, expected, atol=1e-4)


def test_a_module_that_mixes_is_refused_though_its_examples_are_all_alike():
    module = Made(lambda m, x: m.f(x - x.mean(0)), f=linear())
    with pytest.raises(Error, match="rest of its batch"):
        accepted(module, (torch.ones(5, 4), torch.zeros(5).long()))


class RunningScale(nn.Module):
    """Like a loss that balances its terms by their recent sizes."""

    scale = 1.0

    def forward(self, outputs, targets):
        loss = functional.cross_entropy(outputs, targets) / self.scale
        self.scale = self.scale + 1e-6 * outputs.detach().square().mean() ** 2
        return loss


@pytest.mark.parametrize(
    "loss",
    [nn.CrossEntropyLoss(torch.tensor([1.0, 2, 9, 30]), label_smoothing=0.1), RunningScale()],
)
def test_sensitivity_is_bounded_with_class_weights_and_with_a_loss_that_remembers(loss):
    trainer = trainer_for(linear(), loss, "cpu", private=True)
    inputs, targets = examples(ROWS)
    targets[BASE:] = 3
    assert_bounded(trainer, trainer.dataset("own", (inputs, targets)))


@pytest.mark.parametrize(
    ("model", "tuning", "data"),
    [(bert, "lora", SENTENCES), (gpt2, "full", TEXTS)],
    ids=["LoRA", "GPT-2, whose embedding is tied"],
)
def test_sensitivity_is_bounded_for_language_models(model, tuning, data):
    assert_bounded(*accepted(Transformer(model(), tuning=tuning), data), base=5)


def test_sensitivity_is_bounded_for_modalities_of_any_length():
    assert_bounded(*accepted(classifier("attention", dropout=0), EXAMPLES), base=3)
