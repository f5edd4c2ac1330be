"""Training and scoring a `Transformer` on tokenised examples."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

from vfl._base.errors import InputError
from vfl._horizontal.language.examples import Example, Tokenised, count_targets, length
from vfl._horizontal.language.task import Task
from vfl._horizontal.neural.losses import (
    IGNORED,
    BatchLoss,
    Mean,
    check_cross_entropy,
    fresh,
    is_cross_entropy,
    measure,
)
from vfl._horizontal.neural.trainer import (
    Adjust,
    Device,
    Loss,
    Trainer,
    as_examples,
    cut,
    privacy_refusal,
)
from vfl._horizontal.neural.weights import Shape

_PASS_ON_CPU, _PASS_ELSEWHERE = 48, 4096
"""About how many tokens take as long as one more call of the model."""


class _Pass(NamedTuple):
    loss: torch.Tensor
    logits: Any
    targets: torch.Tensor


class TransformerTrainer(Trainer):
    takes_any_module = False

    def __init__(self, module: Any, loss: Loss | None, device: Device, **options: Any) -> None:
        super().__init__(module, loss, device, **options)
        self._task: Task = module._task
        self._tokenizer, self._settings = module.tokenizer, module._settings
        if self._task.counts_tokens:
            self.weighed_by = "target tokens"

    def dataset(self, owner: str, data: Any) -> Tokenised:
        dataset = Tokenised(owner, as_examples(owner, data), self._task, self._tokenizer)
        # Only the model knows its limits. Two rows, since some need a padding token for that.
        with self.training(self.weights.read(), 0), torch.no_grad():
            self.module.eval()
            for at in dataset.extremes:
                try:
                    self._run([dataset[at]] * 2)
                except Exception as error:  # Models refuse with errors of every kind.
                    raise InputError(
                        f"{owner}: the model fails on example {at}, whose length is "
                        f"{dataset.lengths[at]:,}. It says: {error}"
                    ) from error
        return dataset

    def require_stateless(self) -> None:
        for layer in self.module.modules():
            rope, config = str(getattr(layer, "rope_type", "")), getattr(layer, "config", None)
            if "dynamic" in rope or "longrope" in rope:
                cause = "a long example changes its rotary embedding. Use another rope_type"
            elif getattr(config, "attention_type", None) == "block_sparse":
                cause = "a short example ends its sparse attention. Use 'original_full'"
            else:
                continue
            raise privacy_refusal("The model", cause)

    def check_loss(self, dataset: Any) -> None:
        if self.has_own_loss and self._task.kind == "classes" and is_cross_entropy(self.loss):
            with self.seeded(0), torch.no_grad():
                self.module.eval()
                check_cross_entropy(*self._run([dataset[0]])[1:])

    def as_stored(self, dataset: Tokenised, at: int) -> Any:
        return dataset.unmasked(at)

    def loss_alone(self, example: Example) -> BatchLoss:
        """Use the module itself, since a copy would take as long as the forward pass."""
        if not count_targets(self._task, example[1]):
            return BatchLoss(torch.zeros(()))
        result = self._run([example])
        if self.has_own_loss:
            return measure(fresh(self.loss), result.logits, result.targets)
        return BatchLoss(result.loss)

    def divisors(self, dataset: Any) -> Iterator[float]:
        return (
            float(self.loss_alone(dataset[at]).per_example().divisor) for at in range(len(dataset))
        )

    def weight(self, dataset: Tokenised) -> int:
        return dataset.weight

    def shape(self) -> Shape:
        return msgspec.structs.replace(super().shape(), settings=self._settings)

    def outputs(self, dataset: Any, batches: Iterable[list[int]]) -> Iterator[tuple[Any, Any]]:
        for rows in batches:
            yield self._run([dataset[row] for row in rows])[1:]

    def in_order(self, dataset: Any, batch_size: int) -> Iterator[tuple[Any, Any]]:
        return super().in_order(dataset, batch_size if self._task.ignores_padding else 1)

    def backward(
        self, dataset: Any, batches: Iterable[list[int]], adjust: Adjust | None = None
    ) -> Iterator[tuple[float, float]]:
        for rows in batches:
            groups, mean = self._groups(dataset, rows), Mean()
            terms = sum(count for _, count in groups)
            for examples, count in groups:
                loss = self._loss(self._run(examples), adjust)
                # Weighted by its targets, so that the groups add up to the batch's gradient.
                (loss.value * (count / terms)).backward()  # type: ignore[no-untyped-call]
                mean.add(loss.value.item(), loss.weight(count))
            yield float(mean), mean.weight

    def _scored(self, dataset: Any, batch_size: int) -> Iterator[tuple[BatchLoss, int, Any, Any]]:
        # The same tokens are masked each time, so that rounds can be compared.
        torch.default_generator.manual_seed(0)
        for rows in cut(np.argsort(dataset.lengths, kind="stable"), batch_size):
            for examples, count in self._groups(dataset, rows):
                _, logits, targets = result = self._run(examples)
                yield self._loss(result), count, logits, targets

    def _groups(self, dataset: Any, rows: list[int]) -> list[tuple[list[Example], int]]:
        """A batch's examples that have a target, by length, with each group's count of them."""
        task = self._task
        examples = [e for row in rows if count_targets(task, (e := dataset[row])[1])]
        lengths = [length(task, inputs) for inputs, _ in examples]
        cost = _PASS_ON_CPU if self.device.type == "cpu" else _PASS_ELSEWHERE
        if self.has_own_loss:
            cost = len(lengths) * sum(lengths)  # It may be no plain mean, so it sees whole batches.
        places = by_length(lengths, cost if task.ignores_padding else 0)
        groups = [[examples[at] for at in group] for group in places]
        return [(group, sum(count_targets(task, y) for _, y in group)) for group in groups]

    def _loss(self, result: _Pass, adjust: Adjust | None = None) -> BatchLoss:
        loss, logits, targets = result
        if adjust or self.has_own_loss:
            return measure(self.loss, adjust(logits, targets) if adjust else logits, targets)
        return BatchLoss(loss)

    def _run(self, examples: list[Example]) -> _Pass:
        task, dtype = self._task, self.weights.parameters[0].dtype

        def placed(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(self.device, dtype if tensor.is_floating_point() else None)

        batch, targets = padded(examples, task.pad_id)
        targets = placed(targets)
        inputs: dict[str, Any] = {name: placed(values) for name, values in batch.items()}
        if "use_cache" in task.accepts:
            inputs["use_cache"] = False
        if task.kind not in ("causal", "span"):
            outputs = self.module(**inputs, labels=targets, return_dict=True)
            if outputs.get("loss") is None:
                raise ValueError("these inputs give no loss.")
            return _Pass(outputs.loss, outputs.get("logits"), targets)

        outputs = self.module(**inputs, return_dict=True)
        if task.kind == "causal":
            # Not the model's loss: some, such as BART's decoder, would learn to copy their input.
            logits, targets = outputs.logits[:, :-1], targets[:, 1:]
        else:
            # The model's loss would count padding among the places where an answer could be.
            logits = torch.stack([outputs.start_logits, outputs.end_logits], dim=1)
            if "attention_mask" in inputs:
                logits = logits.masked_fill(inputs["attention_mask"][:, None] == 0, -math.inf)
        loss = cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED)
        if (balance := outputs.get("aux_loss")) is not None:  # Of a mixture of experts.
            config = self.module.get_submodule("model").config
            loss = loss + balance * getattr(config, "router_aux_loss_coef", 0)
        return _Pass(loss, logits, targets)


def by_length(lengths: Sequence[int], cost_of_a_pass: int) -> list[list[int]]:
    """Group the indices of `lengths`. A split must save more tokens than another pass costs."""
    sizes = np.asarray(lengths)

    def split(order: NDArray[np.intp]) -> list[list[int]]:
        saved = np.arange(1, len(order) + 1) * (sizes[order[-1]] - sizes[order])
        if saved.max() <= cost_of_a_pass:
            return [order.tolist()]
        cut = saved.argmax() + 1
        return split(order[:cut]) + split(order[cut:])

    return split(np.argsort(sizes, kind="stable")) if len(sizes) else []


def padded(examples: Sequence[Example], pad_id: int) -> Example:
    inputs = {
        name: _stack([each[name] for each, _ in examples], pad_id * name.endswith("input_ids"))
        for name in examples[0][0]
    }
    return inputs, _stack([targets for _, targets in examples], IGNORED)


def _stack(tensors: list[torch.Tensor], filler: int) -> torch.Tensor:
    shape = map(max, zip(*(tensor.shape for tensor in tensors), strict=True))
    batch = tensors[0].new_full((len(tensors), *shape), filler)
    for row, tensor in zip(batch, tensors, strict=True):
        row[tuple(map(slice, tensor.shape))] = tensor
    return batch
