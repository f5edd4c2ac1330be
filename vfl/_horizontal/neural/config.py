"""How a client trains in a round, and which combinations of that and privacy are unsound."""

from typing import Annotated, Literal

import msgspec
import torch
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from vfl._base.errors import InputError, SharedError
from vfl._horizontal.privacy import Budget

Strategy = Literal["fedavg", "fedprox", "scaffold", "fednova", "fedrs"]
Optimizer = Literal["sgd", "adamw"]
BatchNorm = Literal["averaged", "pooled", "local"]
MAX_COUNT = 10**6
Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_COUNT)]
_Size = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class TrainingConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    strategy: Strategy
    optimizer: Optimizer
    learning_rate: _Positive
    momentum: Annotated[float, msgspec.Meta(ge=0, lt=1)]
    weight_decay: _Size
    gradient_clip: _Positive | None
    batch_size: Count
    local_epochs: Count
    local_steps: Count | None
    proximal_mu: _Size
    restriction: _Size
    clip_range: _Positive

    def nova_steps(self, steps: int) -> float:
        """The total weight of the gradients in an update of that many steps."""
        rho = self.momentum
        return (steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho)


def check_sound(config: TrainingConfig, budget: Budget | None) -> None:
    strategy, level = config.strategy, budget and budget.level
    faults = {
        "its control variates assume plain SGD. Use optimizer='sgd' and no momentum": (
            strategy == "scaffold" and (config.optimizer != "sgd" or config.momentum)
        ),
        "its normalisers hold for SGD alone. Use optimizer='sgd'": (
            strategy == "fednova" and config.optimizer != "sgd"
        ),
        "under client-level privacy, its control variates would be a release with no noise": (
            strategy == "scaffold" and level == "client"
        ),
        "under client-level privacy, its counts of steps would be a release with no noise": (
            strategy == "fednova" and level == "client"
        ),
        "under record-level privacy, one record of a new class would change every other record's "
        "gradient, which clipping does not bound": strategy == "fedrs" and level == "record",
    }
    for reason, applies in faults.items():
        if applies:
            raise SharedError(f"strategy={strategy!r} is refused: {reason}.")


def batch_norm_layers(module: torch.nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


def check_private(module: torch.nn.Module, budget: Budget, batch_norm: BatchNorm) -> None:
    for name, layer in module.named_modules():
        if budget.level == "record" and getattr(layer, "max_norm", None) is not None:
            raise InputError(
                f"Layer {name!r} is refused under record-level privacy: max_norm rescales the rows "
                "that a record touches, with no noise.",
                for_peers="Its module has a layer that privacy rules out.",
            )
        mixes = isinstance(layer, _BatchNorm) and budget.level == "record"
        could_stay = isinstance(layer, _BatchNorm) and not mixes
        if could_stay and batch_norm == "local":
            continue  # It only shapes the update, which is clipped whatever its cause.
        if mixes or (isinstance(layer, _NormBase) and layer.track_running_stats):
            cause = (
                "mixes the records of a batch, so clipping each one's gradient bounds nothing"
                if mixes
                else "keeps statistics of the data, which noise would ruin"
            )
            raise InputError(
                f"Layer {name!r} ({type(layer).__name__}) is refused under {budget.level}-level "
                f"privacy: it {cause}. Use GroupNorm or LayerNorm"
                + (", or batch_norm='local'." if could_stay else "."),
                for_peers="Its module has a layer that privacy rules out.",
            )
