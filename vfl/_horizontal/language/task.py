"""What a Hugging Face model's head predicts, and which inputs the model takes."""

import inspect
from dataclasses import dataclass
from typing import Any, Literal, Self

from vfl._base.errors import InputError

Kind = Literal["classes", "tokens", "masked", "causal", "sequence", "span", "other"]
"""A class or score for an example; a class for each token; masked tokens; each next token; a
decoder's sequence; an answer's first and last token; or whatever else the model has a loss for."""
_CLASSIFIERS = ("SequenceClassification", "ImageClassification", "AudioClassification")


@dataclass(frozen=True)
class Task:
    kind: Kind
    accepts: frozenset[str]
    main_input: str
    vocabulary: int | None
    n_labels: int
    pad_id: int
    ignores_padding: bool

    @classmethod
    def of(cls, model: Any) -> Self:
        parameters = inspect.signature(model.forward).parameters.values()
        accepts = frozenset(p.name for p in parameters if p.kind is not p.VAR_KEYWORD)
        kind, text = _kind(model, accepts), model.config.get_text_config()
        # XLNet classifies from the last position, whatever is there.
        reads_last = getattr(text, "summary_type", None) == "last"
        return cls(
            kind,
            accepts,
            model.main_input_name,
            getattr(text, "vocab_size", None),
            model.config.num_labels,
            max(0, getattr(text, "pad_token_id", None) or 0),
            "attention_mask" in accepts and not reads_last,
        )

    @property
    def labels_its_input(self) -> bool:
        return self.kind in ("tokens", "masked", "causal")

    @property
    def counts_tokens(self) -> bool:
        """Whether the loss is a mean over target tokens, and not over examples."""
        return self.labels_its_input or self.kind == "sequence"


def _kind(model: Any, accepts: frozenset[str]) -> Kind:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    def is_a(*endings: str) -> bool:
        return any(each.__name__.endswith(endings) for each in type(model).__mro__)

    if "start_positions" in accepts:
        return "span"
    if "labels" not in accepts:
        raise InputError(
            f"{type(model).__name__} has no task head, so it gives no loss to train on. Load it "
            "with one, as AutoModelForSequenceClassification or AutoModelForCausalLM does."
        )
    if is_a(*_CLASSIFIERS):
        return "classes"
    if is_a("TokenClassification"):
        return "tokens"
    if model.can_generate() and model.config.is_encoder_decoder:
        return "sequence"
    masks = is_a("ForMaskedLM", *MODEL_FOR_MASKED_LM_MAPPING_NAMES.values())
    if masks and not getattr(model.config, "causal", False):  # XLM has one class for both.
        return "masked"
    return "causal" if model.can_generate() else "other"
