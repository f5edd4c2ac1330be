"""Tiny models with random weights, against plain loops over one example at a time."""

import copy
import itertools
import math
import runpy

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from torch.nn.functional import cross_entropy

import vfl
from tests.support import ROOT
from vfl._horizontal.language.trainer import by_length
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.neural import per_example
from vfl._horizontal.neural.trainer import Trainer, trainer_for
from vfl.horizontal import (
    Federation,
    Forgettable,
    Transformer,
    adapt_batch_norm,
    classification_scores,
    dirichlet_partition,
    iid_partition,
    membership_auc,
)

torch.set_num_threads(1)
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmno"]
SMALL = {"vocab_size": len(WORDS), "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"hidden_size": 8, "max_position_embeddings": 80, "initializer_range": 0.3}
RANDOM = np.random.default_rng(0)
TOKENS = [RANDOM.integers(5, 20, size).tolist() for size in (3, 70, 4, 5, 3, 9, 60, 2)]
SENTENCES = [{"input_ids": tokens, "labels": tokens[0] % 2} for tokens in TOKENS]
TEXTS = [{"input_ids": tokens} for tokens in TOKENS]
TAGGED = [
    {"input_ids": tokens, "labels": [t % 2 if t % 3 else -100 for t in tokens[:-1]] + [1]}
    for tokens in TOKENS
]
SPANS = [{"input_ids": t, "start_positions": 1, "end_positions": len(t) - 1} for t in TOKENS]
PAIRS = [{"input_ids": a, "labels": b} for a, b in zip(TOKENS, TOKENS[::-1], strict=True)]


def made(kind, config, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return kind(config).eval()


def bert(kind=hf.BertForSequenceClassification, **settings):
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return made(kind, hf.BertConfig(**{**SMALL, "intermediate_size": 8, **no_dropout, **settings}))


def gpt2(kind=hf.GPT2LMHeadModel):
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    return made(kind, hf.GPT2Config(**SMALL, **no_dropout, bos_token_id=2, eos_token_id=3))


def t5():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(vocab_size=20, **sizes, dropout_rate=0.0, decoder_start_token_id=0)
    return made(hf.T5ForConditionalGeneration, config)


@pytest.fixture(autouse=True)
def the_same_adapters_each_time():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return hf.BertTokenizer.from_pretrained(folder)


def thirds(examples):
    return [examples[:3], examples[3:7], examples[7:]]


def fit(module, clients, validation=None, **settings):
    settings = {"rounds": 1, "learning_rate": 0.5, "random_state": 0, "n_jobs": 1, **settings}
    return Federation(module, **settings).fit(clients, validation)


def alone(model, example):
    """The model's own outputs and loss for an example with no padding."""
    return model(**{name: torch.tensor([value]) for name, value in example.items()})


def vector(model):
    return torch.cat([p.detach().flatten() for p in model.parameters() if p.requires_grad])


def after_sgd(model, examples, counts=None, steps=1):
    """A copy after gradient descent on the pooled examples, and its last loss."""
    model, counts = copy.deepcopy(model), counts or [1] * len(examples)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 0.5)
    for _ in range(steps):
        optimizer.zero_grad()
        pairs = zip(examples, counts, strict=True)
        loss = sum(alone(model, example).loss * count for example, count in pairs) / sum(counts)
        loss.backward()
        optimizer.step()
    return model, loss.item()


def labelled(examples):
    return [sum(label != -100 for label in example["labels"]) for example in examples]


NEXT = [{"input_ids": tokens, "labels": tokens} for tokens in TOKENS]
NEXT_COUNTS = [len(tokens) - 1 for tokens in TOKENS]
SCORES = [{"input_ids": tokens, "labels": tokens[0] / 20} for tokens in TOKENS]
MULTILABEL = [{"input_ids": tokens, "labels": [tokens[0] % 2 * 1.0, 1.0]} for tokens in TOKENS]
TASKS = {
    "classes": (bert, SENTENCES, None),
    "scores": (lambda: bert(num_labels=1), SCORES, None),
    "several labels": (bert, MULTILABEL, None),
    "tokens": (lambda: bert(hf.BertForTokenClassification), TAGGED, labelled(TAGGED)),
    "masked": (lambda: bert(hf.BertForMaskedLM), TAGGED, labelled(TAGGED)),
    "causal": (gpt2, NEXT, NEXT_COUNTS),
    "sequence": (t5, PAIRS, labelled(PAIRS)),
    "span": (lambda: bert(hf.BertForQuestionAnswering), SPANS, None),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_full_batch_round_is_a_pooled_step_on_the_mean_over_targets(task):
    make, examples, counts = TASKS[task]
    model = make()
    federation = fit(Transformer(model), thirds(examples), examples)
    expected, loss = after_sgd(model, examples, counts)
    torch.testing.assert_close(vector(federation.module_), vector(expected), atol=1e-5, rtol=1e-4)
    assert federation.history_.loss[1] == pytest.approx(loss, abs=1e-4)
    after = after_sgd(expected, examples, counts)[1]
    assert federation.history_.validation_loss[1] == pytest.approx(after, rel=1e-4)
    unit = "target tokens" if counts else "examples"
    assert f"the number of {unit}" in " ".join(federation.disclosures_["coordinator"])
    assert vector(model).equal(vector(make()))


def test_accuracy_is_over_next_tokens_and_padding_is_no_target():
    left = [{"input_ids": [7, *t], "attention_mask": [0] + [1] * len(t)} for t in TOKENS]
    right = [{"input_ids": [*t, 7], "attention_mask": [1] * len(t) + [0]} for t in TOKENS]
    plain = fit(Transformer(gpt2()), thirds(TEXTS), TEXTS)
    assert vector(fit(Transformer(gpt2()), thirds(right)).module_).equal(vector(plain.module_))
    trainer = trainer_for(plain.module_, None, "cpu", private=False)
    assert trainer.weight(trainer.dataset("left", left)) == sum(NEXT_COUNTS)
    guesses = [alone(plain.module_, text).logits[0, :-1].argmax(1).numpy() for text in TEXTS]
    hits = np.concatenate(guesses) == np.concatenate([tokens[1:] for tokens in TOKENS])
    assert plain.history_.validation_accuracy[1] == hits.mean()


def test_a_long_example_does_not_make_the_short_ones_of_its_batch_long():
    module, shapes = Transformer(bert()), []
    module.register_forward_pre_hook(
        lambda layer, _, inputs: shapes.extend([inputs["input_ids"].shape] * layer.training),
        with_kwargs=True,
    )
    fit(module, [SENTENCES] * 3)
    assert shapes == [(6, 9), (2, 70)] * 3
    assert by_length([5, 3, 5, 4], 0) == [[1], [3], [0, 2]]


def test_a_tokenizers_columns_can_be_partitioned_and_extra_ones_are_dropped(tokenizer):
    texts = [" ".join(WORDS[token] for token in tokens[:5]) for tokens in TOKENS] * 3
    labels = [0, 1] * 12
    columns = {**tokenizer(texts, padding=True), "label": labels, "text": texts}
    rows = [{**tokenizer(text), "labels": y} for text, y in zip(texts, labels, strict=True)]
    found, expected = (
        fit(Transformer(bert()), dirichlet_partition(data, labels, 3, random_state=0)).module_
        for data in (columns, rows)
    )
    assert vector(found).equal(vector(expected))


def test_tokens_are_masked_afresh_and_special_ones_never(tokenizer):
    module = Transformer(bert(hf.BertForMaskedLM), tokenizer)
    trainer, tokens = trainer_for(module, None, "cpu", private=False), [2, *TOKENS[1][:60], 3]
    dataset = trainer.dataset("texts", [{"input_ids": torch.tensor(tokens)}])
    assert trainer.weight(dataset) == 9
    with torch.random.fork_rng():
        torch.manual_seed(0)
        draws = [dataset[0] for _ in range(50)]
    inputs = torch.stack([each["input_ids"] for each, _ in draws])
    labels = torch.stack([each for _, each in draws])
    chosen, original = labels != -100, torch.tensor(tokens).expand(50, -1)
    assert labels[chosen].equal(original[chosen]) and inputs[~chosen].equal(original[~chosen])
    assert not chosen[:, [0, -1]].any() and not chosen[0].equal(chosen[1])
    assert chosen.sum() / 50 == pytest.approx(9, abs=1)
    assert (inputs[chosen] == 4).double().mean() == pytest.approx(0.8, abs=0.06)
    history = fit(module, thirds(TEXTS), TEXTS, rounds=2, learning_rate=1e-12).history_
    assert history.validation_loss[1] == pytest.approx(history.validation_loss[2])


def test_a_batch_with_no_target_changes_nothing():
    module = Transformer(bert(hf.BertForTokenClassification))
    blank = {"input_ids": [5, 6], "labels": [-100, -100]}
    found = fit(module, [[example, blank] for example in TAGGED[:3]], batch_size=1)
    expected = fit(module, [[example] for example in TAGGED[:3]])
    assert vector(found.module_).equal(vector(expected.module_))
    assert found.history_.loss.equals(expected.history_.loss)


def test_a_loss_of_ones_own_gets_whole_batches_and_fedrs_scales_the_logits():
    def loss(logits, labels):
        return cross_entropy(logits, labels, torch.tensor([1.0, 4.0]))

    def check(examples, loss_of, **settings):
        model = bert()
        found = fit(Transformer(model), [examples] * 3, **settings).module_
        logits = torch.cat([alone(model, example).logits for example in examples])
        loss_of(logits, torch.tensor([example["labels"] for example in examples])).backward()
        step = torch.cat([p.grad.flatten() for p in model.parameters()])
        torch.testing.assert_close(vector(found), vector(model) - 0.5 * step)

    check(SENTENCES, loss, loss=loss)
    ones, factors = [{**text, "labels": 1} for text in TEXTS], torch.tensor([0.5, 1])
    check(ones, lambda z, y: cross_entropy(z * factors, y), strategy="fedrs", restriction=0.5)


@pytest.mark.parametrize("privacy", [None, vfl.DP(8, level="client")])
@pytest.mark.parametrize("task", ["causal", "masked"])
def test_tied_weights_are_sent_once_and_integer_buffers_never(task, privacy):
    make, examples, _ = TASKS[task]
    model = make()
    model.register_buffer("places", torch.arange(5))
    model.register_buffer("allowed", torch.tensor([True, False]))
    tied = model.get_input_embeddings().weight
    assert model.get_output_embeddings().weight is tied
    module = Transformer(model)
    once = {p.data_ptr(): p.numel() for p in model.state_dict().values() if p.is_floating_point()}
    assert trainer_for(module, None, "cpu", private=False).shape().size == sum(once.values())
    trained = fit(module, thirds(examples), privacy=privacy).module_.model
    assert trained.get_output_embeddings().weight is trained.get_input_embeddings().weight
    assert not trained.get_input_embeddings().weight.equal(tied)
    for name, buffer in model.named_buffers():
        torch.testing.assert_close(trained.get_buffer(name), buffer, rtol=0, atol=0)


def query(module):
    return module.model.bert.encoder.layer[0].attention.self.query


def merged_query(module):
    return module.merged().bert.encoder.layer[0].attention.self.query.weight.detach()


def factors(module):
    return query(module).lora_B.default.weight, query(module).lora_A.default.weight


def test_factors_of_one_and_minus_one_average_to_zero_where_their_products_give_one(monkeypatch):
    signs, products = itertools.cycle([1.0, -1.0]), []

    @torch.no_grad()
    def optimize(trainer, *_):
        sign, (b, a) = next(signs), factors(trainer.module)
        products.append(b.fill_(sign) @ a.fill_(sign))
        return 1

    monkeypatch.setattr(Trainer, "optimize", optimize)
    module = Transformer(bert(), tuning="lora", rank=1, alpha=1)
    trained = fit(module, [SENTENCES] * 4).module_
    assert torch.stack(products).mean(0).equal(torch.ones(8, 8))
    torch.testing.assert_close(merged_query(trained), merged_query(module))


@pytest.mark.parametrize("tuning", ["lora", "ffa-lora"])
def test_loras_average_is_off_by_the_covariance_of_its_factors_and_ffa_loras_is_exact(tuning):
    module = Transformer(bert().double(), tuning=tuning, rank=2, alpha=6)
    clients, shares = thirds(SENTENCES), [3 / 8, 4 / 8, 1 / 8]
    trained = fit(module, clients, local_steps=3).module_
    local = [after_sgd(module, examples, steps=3)[0] for examples in clients]
    mean = sum(share * merged_query(each) for share, each in zip(shares, local, strict=True))
    b, a = factors(trained)
    covariance = sum(
        share * (b_k - b) @ (a_k - a)
        for share, (b_k, a_k) in zip(shares, map(factors, local), strict=True)
    )
    error = mean - merged_query(trained)
    torch.testing.assert_close(error, 3 * covariance.detach(), atol=1e-10, rtol=0)
    assert (mean - merged_query(module)).abs().max() > 1e-3
    assert error.abs().max() > 1e-6 if tuning == "lora" else error.abs().max() < 1e-10
    assert a.equal(factors(module)[1]) == (tuning == "ffa-lora")


def test_only_adapters_and_the_head_are_sent_and_ffa_lora_halves_the_adapters():
    def sent(model, **settings):
        return len(vector(Transformer(model, rank=2, **settings)))

    head, factor = (8 * 8 + 8) + (8 * 2 + 2), 2 * 8
    assert sent(bert(), tuning="lora") == head + 2 * 2 * factor
    assert sent(bert(), tuning="ffa-lora") == head + 2 * factor
    assert sent(bert(), tuning="lora", target_modules="all-linear") == head + 6 * 2 * factor
    assert sent(gpt2(), tuning="lora") == factor + 3 * factor
    transform = (8 * 8 + 8) + 2 * 8
    assert sent(bert(hf.BertForMaskedLM), tuning="ffa-lora") == transform + 2 * factor


def test_parties_that_load_one_checkpoint_agree_unless_their_settings_differ(tmp_path, tokenizer):
    def shape(tokenizer=None, tuning="ffa-lora", alpha=None, **loading):
        # Each draws a pooler and a classifier of its own.
        model = hf.BertForSequenceClassification.from_pretrained(tmp_path, **loading)
        module = Transformer(model, tokenizer, tuning=tuning, alpha=alpha)
        return trainer_for(module, None, "cpu", private=False).shape()

    bert(hf.BertForMaskedLM).save_pretrained(tmp_path)
    assert shape() == shape() and shape(tuning="lora") == shape(tuning="lora")
    for other in shape(alpha=1), shape(tokenizer), shape(id2label={0: "good", 1: "bad"}):
        assert other.settings != shape().settings


@pytest.mark.parametrize("tuning", ["full", "lora", "ffa-lora"])
@pytest.mark.parametrize("task", ["classes", "masked", "causal"])
def test_from_pretrained_loads_the_result(task, tuning, tmp_path, tokenizer):
    make, examples, _ = TASKS[task]
    model, example = make(), examples[0]
    trained = fit(Transformer(model, tokenizer, tuning=tuning), thirds(examples)).module_
    expected = alone(trained, example).logits
    assert not torch.allclose(expected, alone(model, example).logits, atol=1e-3)
    trained.save_pretrained(tmp_path / "whole")
    loaded, report = type(model).from_pretrained(tmp_path / "whole", output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(alone(loaded, example).logits, expected)
    assert len(vector(loaded)) == len(vector(model))
    assert hf.BertTokenizer.from_pretrained(tmp_path / "whole").get_vocab()["a"] == 5
    assert {file.suffix for file in (tmp_path / "whole").iterdir()} <= {
        ".json",
        ".safetensors",
        ".txt",
    }
    if tuning != "full":
        trained.save_pretrained(tmp_path / "small", adapter_only=True)
        loaded = peft.PeftModel.from_pretrained(model, tmp_path / "small")
        torch.testing.assert_close(alone(loaded, example).logits, expected)
        with pytest.raises(vfl.Error, match="would mix the two"):
            trained.save_pretrained(tmp_path / "small")


@pytest.mark.parametrize("tuning", ["full", "ffa-lora"])
def test_each_records_gradient_is_clipped_alone_with_tied_weights_counted_once(tuning):
    module = Transformer(gpt2(), tuning=tuning)
    gradients = [(vector(module) - vector(after_sgd(module, [e])[0])) / 0.5 for e in NEXT]
    clip = float(np.median([gradient.norm() for gradient in gradients]))
    trainer = trainer_for(module, None, "cpu", private=True)
    dataset = trainer.dataset("texts", TEXTS)
    found = per_example.clipped_sum(trainer, dataset, np.arange(len(TEXTS)), clip)
    expected = sum(gradient / max(clip, gradient.norm()) for gradient in gradients)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert not per_example.clipped_sum(trainer, dataset, np.arange(0), clip).any()


def test_a_record_level_budget_counts_examples_and_never_tokens(monkeypatch):
    released, noised = [], Mechanism.noised

    def watched(mechanism, values, **options):
        released.append(values)
        return noised(mechanism, values, **options)

    monkeypatch.setattr(Mechanism, "noised", watched)
    module = Transformer(gpt2(), tuning="ffa-lora")
    federation = fit(module, thirds(TEXTS), privacy=vfl.DP(2), batch_size=10**6)
    assert sorted(values.item() for values in released[:3]) == [1, 3, 4]
    assert len(released) == 6 and 1.9 < federation.epsilon_ <= 2
    assert "tokens" not in " ".join(federation.disclosures_["coordinator"])


def test_a_record_level_budget_refuses_a_model_that_one_example_can_change():
    stretching = hf.LlamaConfig(**DECODER, rope_scaling={"rope_type": "dynamic", "factor": 2.0})
    sparse = hf.BigBirdConfig(**SMALL, intermediate_size=8, sep_token_id=3, block_size=2)
    for model, cause in [
        (made(hf.LlamaForSequenceClassification, stretching), "rotary embedding"),
        (made(hf.BigBirdForSequenceClassification, sparse), "sparse attention"),
    ]:
        with pytest.raises(vfl.Error, match=f"record-level privacy: .*{cause}"):
            fit(Transformer(model), thirds(SENTENCES), privacy=vfl.DP(2))


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_the_tokens_that_a_trained_embedding_gives_away_are_disclosed(tuning):
    module, examples = Transformer(bert(), tuning=tuning), [SENTENCES[0]]
    federation = fit(module, [examples] * 3)
    before, after = (m.model.get_input_embeddings().weight for m in (module, federation.module_))
    moved = set((before != after).any(1).nonzero().flatten().tolist())
    assert moved == (set(TOKENS[0]) if tuning == "full" else set())
    assert ("which tokens" in str(federation.disclosures_)) == bool(moved)


def test_a_classifier_with_adapters_can_hide_a_class():
    def guesses(module):
        return [int(alone(module, example).logits.argmax()) for example in SENTENCES]

    clients = {"east": Forgettable(SENTENCES, label=1), "south": SENTENCES, "west": SENTENCES}
    federation = fit(Transformer(bert(), tuning="lora"), clients, local_steps=4)
    assert 1 in guesses(federation.module_)
    assert 1 not in guesses(federation.unlearn(["east"]).module_.merged())


class AsTuples(torch.nn.Module):
    """The same model behind the interface of any other module, for one example at a time."""

    def __init__(self, model, column):
        super().__init__()
        self.model, self.column = model, column

    def forward(self, values):
        return self.model(**{self.column: values}).logits


def test_membership_and_scores_take_a_transformers_examples():
    forgotten, kept = Forgettable(SENTENCES, label=1).split()
    assert [[e["labels"] for e in part] for part in (forgotten, kept)] == [
        [label] * [e["labels"] for e in SENTENCES].count(label) for label in (1, 0)
    ]
    module, plain = Transformer(bert()), AsTuples(bert(), "input_ids")
    tuples = [(torch.tensor(e["input_ids"]), e["labels"]) for e in SENTENCES]
    expected = membership_auc(plain, tuples[:3], tuples[3:], batch_size=1)
    assert membership_auc(module, SENTENCES[:3], SENTENCES[3:]) == expected != 0.5
    expected = classification_scores(plain, tuples, batch_size=1)
    assert classification_scores(module, SENTENCES) == expected
    with pytest.raises(vfl.Error, match="needs a row of logits and a class"):
        membership_auc(Transformer(gpt2()), TEXTS, TEXTS)


def test_a_transformers_batch_normalisation_adapts_to_dicts():
    config = hf.ResNetConfig(embedding_size=2, hidden_sizes=[2], depths=[1], layer_type="basic")
    model = made(hf.ResNetForImageClassification, config)
    tuples = [(torch.tensor(e["pixel_values"]).float(), e["labels"]) for e in IMAGES]
    found, expected = (
        adapt_batch_norm(module, data, epochs=1, random_state=0).model.state_dict()
        for module, data in [
            (Transformer(model), IMAGES),
            (AsTuples(model, "pixel_values"), tuples),
        ]
    )
    torch.testing.assert_close(found, expected)
    assert all(not found[name].equal(b) for name, b in model.named_buffers())


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregation": "plain"},
        pytest.param({"aggregation": "paillier"}, marks=pytest.mark.full_size),
        pytest.param({"aggregation": "ckks"}, marks=pytest.mark.full_size),
        *({"strategy": name} for name in ("fedprox", "scaffold", "fednova")),
    ],
    ids=str,
)
def test_a_transformer_trains_as_any_module_does_under_each_aggregation_and_strategy(settings):
    module = Transformer(bert(), tuning="ffa-lora", rank=1)
    examples = [{**e, "input_ids": e["input_ids"][:2]} for e in SENTENCES]
    tuples = [(torch.tensor(e["input_ids"]), e["labels"]) for e in examples]
    steps = {"rounds": 2, "batch_size": 2, "proximal_mu": 0.5}
    found = fit(module, thirds(examples), **steps, **settings).module_
    steps["strategy"] = settings.get("strategy", "fedavg")
    expected = fit(AsTuples(module, "input_ids"), thirds(tuples), **steps).module_
    torch.testing.assert_close(vector(found), vector(expected), atol=1e-4, rtol=0)
    assert (vector(found) - vector(module)).abs().max() > 0.01


def test_a_checkpoint_goes_on_with_the_same_settings_only(tmp_path):
    module, clients = Transformer(gpt2(), tuning="lora"), thirds(TEXTS)
    fit(module, clients, checkpoint=tmp_path)
    resumed = fit(module, clients, checkpoint=tmp_path, rounds=2).module_
    assert vector(resumed).equal(vector(fit(module, clients, rounds=2).module_))
    with pytest.raises(vfl.Error, match="checkpoint"):
        fit(Transformer(gpt2(), tuning="lora", alpha=1), clients, checkpoint=tmp_path, rounds=3)


def test_half_precision_is_widened_and_a_decoder_classifies_with_the_tokenizers_padding(tokenizer):
    assert vector(Transformer(bert().bfloat16(), tuning="lora")).dtype == torch.float32
    model = gpt2(hf.GPT2ForSequenceClassification)
    with pytest.raises(vfl.Error, match="padding token"):
        fit(Transformer(model), thirds(SENTENCES))
    found = fit(Transformer(model, tokenizer), thirds(SENTENCES)).module_
    model.config.pad_token_id = 0
    torch.testing.assert_close(vector(found), vector(after_sgd(model, SENTENCES)[0]))


@pytest.mark.parametrize(
    ("make", "settings", "reason"),
    [
        (lambda: bert(hf.BertModel), {}, "BertModel has no task head, so it gives no loss"),
        (lambda: gpt2(hf.GPT2Model), {"tuning": "lora"}, "no task head"),
        (lambda: "bert-base-uncased", {}, "must be a transformers model"),
        (lambda: Transformer(bert(), tuning="lora").model, {}, "has adapters already"),
        (bert, {"tokenizer": "bert"}, "tokenizer must come from"),
        (bert, {"tuning": "qlora"}, "tuning must be"),
        (bert, {"rank": 4}, "need tuning='lora'"),
        (bert, {"tuning": "lora", "rank": 0}, "rank must be"),
        (bert, {"tuning": "lora", "target_modules": []}, "target_modules must be"),
        (bert, {"tuning": "lora", "target_modules": ["q_proj"]}, "peft cannot add"),
        (bert, {"tuning": "lora", "target_modules": ["word_embeddings"]}, "often tied"),
    ],
)
def test_a_model_that_cannot_be_tuned_is_refused_with_the_reason(make, settings, reason):
    with pytest.raises(vfl.Error, match=reason):
        Transformer(make(), **settings)


@pytest.mark.parametrize(
    ("task", "data", "reason"),
    [
        ("classes", [([5], 1)], "example 0 must be a dict"),
        ("classes", [{"text": "a", "labels": 1}], "no 'input_ids'"),
        ("classes", [{"input_ids": [[5]], "labels": 1}], "no dimension for a batch"),
        ("classes", [{"input_ids": [20], "labels": 1}], "0 to 19 as its input_ids"),
        ("classes", [{"input_ids": [5] * 81, "labels": 1}], "example 0, whose length is 81"),
        ("classes", [{"input_ids": [5], "labels": 2}], "0 to 1 as its labels"),
        ("classes", [{"input_ids": [5], "labels": "good"}], "needs a number"),
        ("classes", [{"input_ids": [5], "attention_mask": [0], "labels": 1}], "all padding"),
        ("classes", [{"input_ids": [5], "attention_mask": [1, 1], "labels": 1}], "as many"),
        ("classes", [SENTENCES[0], MULTILABEL[0]], "example 1 has other columns"),
        ("classes", {"input_ids": TOKENS, "labels": [1]}, "of one length"),
        ("classes", TEXTS, "no 'labels'"),
        ("scores", [{"input_ids": [5], "labels": math.nan}], "a missing or infinite value"),
        ("masked", TEXTS, "a tokenizer with a mask token"),
        ("tokens", [{"input_ids": [5, 6], "labels": [1]}], "a label for each token"),
        ("causal", [{"input_ids": [5]}], "no token to predict"),
        ("span", [{**SPANS[0], "end_positions": 3}], "0 to 2 as its positions"),
    ],
)
def test_bad_examples_are_refused_before_training(task, data, reason):
    make, good, _ = TASKS[task]
    with pytest.raises(vfl.Error, match=f"east.*{reason}"):
        fit(Transformer(make()), {"east": data, "west": good})


def test_other_mistakes_are_named(tmp_path, tokenizer):
    with pytest.raises(vfl.Error, match="resize_token_embeddings"):
        Transformer(bert(hf.BertForMaskedLM, vocab_size=10), tokenizer)
    with pytest.raises(vfl.Error, match=r"Only a vfl\.horizontal\.Transformer takes dicts"):
        fit(bert(), iid_partition(SENTENCES, 3))
    with pytest.raises(vfl.Error, match="adapter_only needs"):
        Transformer(bert()).save_pretrained(tmp_path, adapter_only=True)
    (tmp_path / "file").touch()
    with pytest.raises(vfl.Error, match="Cannot write"):
        Transformer(bert()).save_pretrained(tmp_path / "file")


DECODER = {**SMALL, "intermediate_size": 8, "num_key_value_heads": 2, "pad_token_id": 0}
BART = {"vocab_size": 20, "d_model": 8, "encoder_layers": 1, "decoder_layers": 1}
BART |= {
    f"{side}coder_{size}": 2 for side in ("en", "de") for size in ("attention_heads", "ffn_dim")
}
XLNET = {"vocab_size": 20, "d_model": 8, "n_layer": 1, "n_head": 2, "d_inner": 8}
VIT = {**SMALL, "intermediate_size": 8, "image_size": 4, "patch_size": 2}
IMAGES = [{"pixel_values": RANDOM.normal(size=(3, 4, 4)), "labels": at % 2} for at in range(8)]
CHOICES = [{"input_ids": [tokens, tokens[::-1]], "labels": 1} for tokens in TOKENS]


@pytest.mark.full_size
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize(
    ("name", "sizes", "examples"),
    [
        ("DistilBertForSequenceClassification", SMALL, SENTENCES),
        ("RobertaForMaskedLM", SMALL, TAGGED),
        ("BertForMultipleChoice", SMALL, CHOICES),
        ("XLNetForSequenceClassification", XLNET, SENTENCES),
        ("LlamaForCausalLM", DECODER, TEXTS),
        ("BartForCausalLM", BART, TEXTS),
        ("BartForConditionalGeneration", BART, PAIRS),
        ("ViTForImageClassification", VIT, IMAGES),
    ],
)
def test_other_families_train_and_load_and_padding_changes_no_loss(name, sizes, examples, tmp_path):
    kind = getattr(hf, name)
    module = Transformer(made(kind, kind.config_class(**sizes)), tuning="lora")
    federation = fit(module, thirds(examples), examples)
    assert not vector(federation.module_).equal(vector(module))
    federation.module_.save_pretrained(tmp_path)
    trainer = trainer_for(Transformer(kind.from_pretrained(tmp_path)), None, "cpu", private=False)
    unpadded, _ = trainer.evaluate(trainer.dataset("examples", examples), batch_size=1)
    assert federation.history_.validation_loss[1] == pytest.approx(unpadded, rel=1e-4)


@pytest.mark.full_size
def test_the_example_learns_with_each_tuning(capsys):
    runpy.run_path(str(ROOT / "examples" / "transformer.py"))
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "accuracy" in line]
    assert [line[0] for line in lines] == ["full", "lora", "ffa-lora"]
    assert all(float(line[2].rstrip(",")) > 0.85 for line in lines), lines
