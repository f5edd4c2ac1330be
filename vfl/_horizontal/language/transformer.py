"""`Transformer`: a Hugging Face model, with any LoRA adapters, as a module to federate."""

import copy
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import torch

from vfl._base.arguments import boolean, choice, real, whole
from vfl._base.checkpoints import fingerprint
from vfl._base.errors import InputError
from vfl._horizontal.language.adapters import with_adapters
from vfl._horizontal.language.task import Task
from vfl._horizontal.language.trainer import TransformerTrainer
from vfl._horizontal.neural.weights import batch_norm_layers

Tuning = Literal["full", "lora", "ffa-lora"]


class Transformer(torch.nn.Module):
    """A Hugging Face model as the module of a `Federation`, or of `serve`.

    Its examples are dicts, as a tokenizer returns them, with `labels`. They need no padding.

    Parameters
    ----------
    model
        A `transformers` model with a task head. It is copied, and never changed.
    tokenizer
        The tokenizer that made the examples. It masks tokens for a masked language model, is saved
        with the result, and has its vocabulary compared with the other parties'.
    tuning
        "full" trains every parameter that is not frozen. "lora" trains low-rank adapters and the
        head. "ffa-lora" also freezes each adapter's first factor, which makes averaging exact.
    rank, alpha
        The adapters' rank, by default 8. Their scale is `alpha / rank`, by default 2.
    target_modules
        The layers that get adapters: names, a pattern or "all-linear". None is peft's choice.

    Attributes
    ----------
    model
        The copy that this module calls. With adapters, it is a `peft.PeftModel`.
    """

    _vfl_trainer = TransformerTrainer

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        tuning: Tuning = "full",
        rank: int | None = None,
        alpha: float | None = None,
        target_modules: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        _check_kinds(model, tokenizer)
        self.tuning, self.tokenizer = choice("tuning", tuning, *get_args(Tuning)), tokenizer
        self.model = copy.deepcopy(model)
        if any(p.dtype in (torch.float16, torch.bfloat16) for p in model.parameters()):
            self.model.float()  # Half precision would round small updates away.
        text = self.model.config.get_text_config()
        if tokenizer is not None and getattr(text, "pad_token_id", None) is None:
            text.pad_token_id = tokenizer.pad_token_id
        self._task = Task.of(self.model)
        _check_vocabulary(self._task, tokenizer)

        if tuning != "full":
            rank = whole("rank", 8 if rank is None else rank, 1, 4096)
            alpha = real("alpha", 2 * rank if alpha is None else alpha, 1e-6, 1e6)
            self.model = with_adapters(
                self.model, self._task, rank, alpha, _names(target_modules), ffa=tuning != "lora"
            )
        elif not (rank is None and alpha is None and target_modules is None):
            raise InputError("rank, alpha and target_modules need tuning='lora' or 'ffa-lora'.")
        labels = sorted(model.config.id2label.items())
        vocabulary = None if tokenizer is None else sorted(tokenizer.get_vocab().items())
        self._settings = fingerprint(tuning, rank, alpha, self._task.kind, labels, vocabulary)
        self.train(model.training)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    def merged(self) -> Any:
        """Return a plain `transformers` copy, with any adapters merged into its weights."""
        model = copy.deepcopy(self.model)
        if self.tuning != "full":
            model = model.merge_and_unload().requires_grad_()
        return model.eval()

    def save_pretrained(
        self, folder: str | os.PathLike[str], *, adapter_only: bool = False
    ) -> None:
        """Write the merged model, and any tokenizer, for `from_pretrained` to load.

        Parameters
        ----------
        folder
            Where to write. It is created if necessary.
        adapter_only
            True writes only the adapters and the head, for `peft.PeftModel.from_pretrained`.
        """
        if boolean("adapter_only", adapter_only) and self.tuning == "full":
            raise InputError("adapter_only needs tuning='lora' or 'ffa-lora'.")
        if adapter_only and batch_norm_layers(self):
            raise InputError("adapter_only would lose the statistics of batch normalisation.")
        other = Path(folder, "config.json" if adapter_only else "adapter_config.json")
        if other.exists():
            raise InputError(f"{other} exists, and from_pretrained would mix the two models.")
        try:
            # transformers only logs it if the folder is a file.
            Path(folder).mkdir(parents=True, exist_ok=True)
            if adapter_only:
                # Embeddings are never trained, and peft would ask the model's hub about them.
                self.model.save_pretrained(str(folder), save_embedding_layers=False)
            else:
                self.merged().save_pretrained(folder)
            if self.tokenizer is not None:
                self.tokenizer.save_pretrained(folder)
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from error


def _check_kinds(model: Any, tokenizer: Any) -> None:
    if not all(map(importlib.util.find_spec, ("transformers", "peft"))):
        raise ModuleNotFoundError("Transformer needs an extra: pip install 'vfl[transformers]'")
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    if hasattr(model, "peft_config"):
        raise InputError(
            "The model has adapters already. Merge them with its merge_and_unload(), and let "
            "tuning='lora' add new ones."
        )
    if not isinstance(model, PreTrainedModel):
        raise InputError(
            "model must be a transformers model, as from_pretrained gives, not "
            f"{type(model).__name__}."
        )
    if not (tokenizer is None or isinstance(tokenizer, PreTrainedTokenizerBase)):
        raise InputError(f"tokenizer must come from transformers, not {type(tokenizer).__name__}.")


def _check_vocabulary(task: Task, tokenizer: Any) -> None:
    """For the tokens that no example holds: padding, and those drawn at random in masking."""
    drawn = len(tokenizer) if task.kind == "masked" and tokenizer is not None else 0
    if task.main_input == "input_ids" and max(task.pad_id + 1, drawn) > (task.vocabulary or 2**63):
        raise InputError(
            "The tokenizer has tokens that the model lacks. Call "
            "model.resize_token_embeddings(len(tokenizer)) first."
        )


def _names(targets: object) -> str | list[str] | None:
    if targets is None or (isinstance(targets, str) and targets):
        return targets
    if isinstance(targets, list | tuple | set) and {type(name) for name in targets} == {str}:
        return sorted(targets)
    raise InputError(f"target_modules must be layers' names or a pattern, not {targets!r}.")
