"""A client's tokenised examples: checked once, and given their targets as they are read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from vfl._base.errors import InputError
from vfl._horizontal.language.task import Task
from vfl._horizontal.neural.losses import IGNORED

MASKED_SHARE = 0.15
Inputs = dict[str, torch.Tensor]
Example = tuple[Inputs, torch.Tensor]
_BY_TOKEN = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_SPAN = ("start_positions", "end_positions")


class _Unusable(Exception):
    """What is wrong with an example."""


class Tokenised:
    """Each example is `(inputs, targets)`."""

    def __init__(self, owner: str, rows: Any, task: Task, tokenizer: Any) -> None:
        self._rows, self._task, self._masker = rows, task, None
        if task.kind == "masked" and getattr(tokenizer, "mask_token_id", None) is not None:
            from transformers import DataCollatorForLanguageModeling

            self._masker = DataCollatorForLanguageModeling(tokenizer, mlm_probability=MASKED_SHARE)
            self._special = torch.tensor(tokenizer.all_special_ids)

        # Check all now: under a budget, an error in training would reveal who was sampled.
        lengths, target_sizes, weight, columns = [], [], 0.0, set()
        for at in range(len(rows)):
            try:
                inputs, targets = self.unmasked(at)
                columns.add((frozenset(inputs), 1 if targets is None else targets.ndim))
                if len(columns) > 1:
                    raise _Unusable("has other columns, or another kind of label, than the first")
            except _Unusable as fault:
                raise InputError(f"{owner}: example {at} {fault}.") from None
            lengths.append(length(task, inputs))
            target_sizes.append(0 if targets is None else targets.numel())
            if targets is None:
                weight += MASKED_SHARE * int(self._maskable(inputs).sum())
            else:
                weight += count_targets(task, targets)
        if not weight:
            raise InputError(f"{owner} has no token to predict: every label is {IGNORED}.")
        self.lengths, self.weight = np.array(lengths), math.ceil(weight)
        extremes = np.argmax(lengths), np.argmin(lengths), np.argmax(target_sizes)
        self.extremes = sorted(set(map(int, extremes)))
        """The examples that are likeliest to be beyond the model's limits."""

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: int) -> Example:
        inputs, targets = self.unmasked(at)
        if targets is not None:
            return inputs, targets
        assert self._masker
        tokens, spared = inputs["input_ids"].clone(), ~self._maskable(inputs)
        masked, labels = self._masker.torch_mask_tokens(tokens[None], spared[None])
        return inputs | {"input_ids": masked[0]}, labels[0]

    def _maskable(self, inputs: Inputs) -> torch.Tensor:
        return _real(inputs) & ~torch.isin(inputs["input_ids"], self._special)

    def unmasked(self, at: int) -> tuple[Inputs, torch.Tensor | None]:
        """There are no targets yet if the tokens are still to be masked."""
        task, row = self._task, self._rows[at]
        if not isinstance(row, Mapping):
            raise _Unusable(f"must be a dict, as a tokenizer gives, not {type(row).__name__}")
        if "label" in row and "labels" not in row and task.kind not in ("causal", "masked"):
            row = {**row, "labels": row["label"]}
        inputs = {name: _tensor(name, row[name]) for name in row if name in task.accepts}
        _complete(task, inputs)
        masks = self._masker is not None and "labels" not in inputs
        targets = None if masks else _take_targets(task, inputs)
        return _trimmed(task, inputs, targets)


def length(task: Task, inputs: Inputs) -> int:
    return inputs[task.main_input].shape[-1]


def count_targets(task: Task, targets: torch.Tensor) -> int:
    return int((targets != IGNORED).sum()) if task.counts_tokens else 1


def _tensor(name: str, value: Any) -> torch.Tensor:
    try:
        tensor = value if isinstance(value, torch.Tensor) else torch.tensor(np.asarray(value))
    except (TypeError, ValueError):
        raise _Unusable(f"needs a number or an array of numbers as {name!r}") from None
    if not tensor.is_floating_point():
        return tensor.long()
    if not tensor.isfinite().all():
        raise _Unusable(f"has a missing or infinite value in {name!r}")
    return tensor


def _complete(task: Task, inputs: Inputs) -> None:
    main = inputs.get(task.main_input)
    if main is None or not main.ndim or not main.numel():
        raise _Unusable(f"has no {task.main_input!r}. Pass what the tokenizer or processor gives")
    if task.main_input == "input_ids":
        _check_range("input_ids", main, task.vocabulary)
        if main.ndim > 1 and task.kind != "other":
            raise _Unusable("must have one row of 'input_ids', with no dimension for a batch")
        if any(inputs[name].shape != main.shape for name in _BY_TOKEN & inputs.keys()):
            raise _Unusable("needs as many of each mask and position as it has 'input_ids'")
    if task.main_input in ("input_ids", "input_values") and "attention_mask" in task.accepts:
        inputs.setdefault("attention_mask", torch.ones_like(main, dtype=torch.long))
        if not inputs["attention_mask"].any():
            raise _Unusable("is all padding")


def _take_targets(task: Task, inputs: Inputs) -> torch.Tensor:
    if task.kind == "span":
        if any(name not in inputs or inputs[name].ndim for name in _SPAN):
            raise _Unusable("needs one number each as 'start_positions' and 'end_positions'")
        ends = torch.stack([inputs.pop(name) for name in _SPAN])
        _check_range("positions", ends, length(task, inputs))
        if not _real(inputs)[ends].all():
            raise _Unusable("has its answer in the padding")
        return ends
    labels = inputs.pop("labels", inputs.get("input_ids") if task.kind == "causal" else None)
    if labels is None:
        hint = ". Give Transformer a tokenizer with a mask token, and it masks them itself"
        raise _Unusable("has no 'labels'" + hint * (task.kind == "masked"))
    if task.kind == "classes":
        return _class_or_scores(labels, task.n_labels)
    if task.counts_tokens:
        if labels.ndim != 1 or not len(labels):
            raise _Unusable("needs a list of 'labels', one for each token")
        limit = task.n_labels if task.kind == "tokens" else task.vocabulary
        _check_range("labels", labels[labels != IGNORED], limit)
    if task.labels_its_input and "input_ids" in inputs:
        if len(labels) != len(inputs["input_ids"]):
            raise _Unusable(f"needs a label for each token, with {IGNORED} where there is none")
        labels = labels.masked_fill(~_real(inputs), IGNORED)
        if task.kind == "causal":
            # Nothing comes before the first token to predict it.
            labels[_real(inputs).int().argmax()] = IGNORED
    return labels


def _class_or_scores(labels: torch.Tensor, n_labels: int) -> torch.Tensor:
    if labels.numel() == n_labels:
        return labels.double().reshape(-1 if n_labels > 1 else ())
    if labels.ndim:
        raise _Unusable(f"needs one class, or {n_labels} scores, as 'labels'")
    _check_range("labels", labels, n_labels)
    return labels


def _check_range(name: str, values: torch.Tensor, limit: int | None) -> None:
    if values.is_floating_point() or ((values < 0) | (values >= (limit or math.inf))).any():
        most = f" to {limit - 1:,}" if limit else ""
        raise _Unusable(f"must have whole numbers from 0{most} as its {name}")


def _real(inputs: Inputs) -> torch.Tensor:
    """Which tokens are not padding."""
    return inputs.get("attention_mask", torch.ones_like(inputs["input_ids"])) != 0


def _trimmed(
    task: Task, inputs: Inputs, targets: torch.Tensor | None
) -> tuple[Inputs, torch.Tensor | None]:
    """Without the padding at its end, which the batch may not need."""
    if not (inputs.keys() <= _BY_TOKEN and inputs["input_ids"].ndim == 1):
        return inputs, targets
    end = int(_real(inputs).nonzero()[-1]) + 1
    if task.labels_its_input and targets is not None:
        targets = targets[:end]
    return {name: values[:end] for name, values in inputs.items()}, targets
