"""A pretrained MiniLM on SST-2: four skewed clients with LoRA, against pooled fine-tuning.

    python -m benchmarks.transformer_sst2 [pooled] [lora] [ffa-lora]

Each part keeps its best epoch or round on the dev set, and scores that once on the test set.
"""

import copy
import csv
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from vfl.horizontal import Federation, Transformer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "text"
PARTS = "pooled", "lora", "ffa-lora"
BATCH, POOLED_EPOCHS = 32, 2
ROUNDS, STEPS, PEAK_RATE = 18, 12, 2e-3
SHARES_OF_POSITIVES = np.array([0.05, 0.15, 0.35, 0.45])
"""The negatives go the other way round. A Dirichlet draw on two classes is too erratic."""


def read(file, tokenizer):
    table = pd.read_csv(FOLDER / file, sep="\t", names=["text", "label"], quoting=csv.QUOTE_NONE)
    tokens = tokenizer(table.text.tolist())["input_ids"]
    return [{"input_ids": t, "labels": y} for t, y in zip(tokens, table.label, strict=True)]


def pretrained():
    torch.manual_seed(0)
    return transformers.AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2)


@torch.no_grad()
def accuracy(model, tokenizer, examples):
    model.eval()
    ordered, right = sorted(examples, key=lambda example: len(example["input_ids"])), 0
    for at in range(0, len(ordered), BATCH):
        batch = tokenizer.pad(ordered[at : at + BATCH], return_tensors="pt")
        right += int((model(**batch).logits.argmax(1) == batch["labels"]).sum())
    return right / len(ordered)


def pooled(tokenizer, training, dev):
    """Every weight, on all the sentences, in a plain loop that uses nothing of vfl."""
    model, best = pretrained(), (0, None)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0.01, fused=True)
    starts = range(0, len(training), BATCH)
    steps = POOLED_EPOCHS * len(starts)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    lengths = [len(example["input_ids"]) for example in training]
    for epoch in range(1, POOLED_EPOCHS + 1):
        model.train()
        order = get_length_grouped_indices(lengths, BATCH)
        for at in torch.randperm(len(starts)).tolist():
            batch = [training[row] for row in order[starts[at] : starts[at] + BATCH]]
            model(**tokenizer.pad(batch, return_tensors="pt")).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        score = accuracy(model, tokenizer, dev)
        print(f"pooled, epoch {epoch}: dev {score:.4f}", flush=True)
        if score > best[0]:
            best = score, copy.deepcopy(model)
    return best[1]


def skewed(training):
    generator, clients = np.random.default_rng(0), [[] for _ in SHARES_OF_POSITIVES]
    for label, shares in enumerate([SHARES_OF_POSITIVES[::-1], SHARES_OF_POSITIVES]):
        rows = generator.permutation([at for at, e in enumerate(training) if e["labels"] == label])
        parts = np.split(rows, (shares.cumsum()[:-1] * len(rows)).astype(int))
        for client, part in zip(clients, parts, strict=True):
            client.extend(training[row] for row in part)
    for client in clients:
        positive = np.mean([example["labels"] for example in client])
        print(f"A client has {len(client):,} sentences, {positive:.0%} positive", flush=True)
    return clients


def federated(tuning, tokenizer, training, dev):
    module = Transformer(pretrained(), tokenizer, tuning=tuning, target_modules="all-linear")
    values = sum(p.numel() for p in module.parameters() if p.requires_grad)
    print(f"{tuning} trains {values:,} values", flush=True)
    best = 0, None

    def validate(round, trained):
        nonlocal best
        if round % 2 == 0:
            score = accuracy(model := trained.merged(), tokenizer, dev)
            print(f"{tuning}, round {round}: dev {score:.4f}", flush=True)
            if score > best[0]:
                best = score, model

    federation = Federation(
        module,
        rounds=ROUNDS,
        local_steps=STEPS,
        batch_size=BATCH,
        optimizer="adamw",
        learning_rate=lambda round: PEAK_RATE * (1 - (round - 1) / ROUNDS),
        gradient_clip=1,
        aggregation="secure",
        random_state=0,
    ).fit(skewed(training), on_round=validate)
    print(f"{tuning}: {federation.history_.bytes.max():,} bytes a round", flush=True)
    return best[1]


def main(parts):
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"The parts are {PARTS}, not {sorted(unknown)}.")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    files = "sst2_train.tsv.gz", "sst2_dev.tsv", "sst2_test.tsv"
    training, dev, test = (read(file, tokenizer) for file in files)
    for part in parts:
        started = time.process_time()
        if part == "pooled":
            model = pooled(tokenizer, training, dev)
        else:
            model = federated(part, tokenizer, training, dev)
        cpu = time.process_time() - started
        print(f"{part}: test {accuracy(model, tokenizer, test):.4f}, {cpu:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
