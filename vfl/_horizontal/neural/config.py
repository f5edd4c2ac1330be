"""A client's local training configuration, and the strategies that it or privacy rules out."""

from typing import Annotated, Literal

import msgspec

from vfl._base.errors import SharedError
from vfl._horizontal.privacy import Budget

Strategy = Literal["fedavg", "fedprox", "scaffold", "fednova", "fedrs"]
Optimizer = Literal["sgd", "adamw"]
LENGTH = "_length"
"""The suffix of the input that holds a modality's number of steps before padding."""
MAX_COUNT = 10**6
Count = Annotated[int, msgspec.Meta(ge=1, le=MAX_COUNT)]
_Size = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class TrainingConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Checkpoints store a digest of it, so its fields' names and order must not change."""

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
        """FedNova's effective number of local steps, which allows for momentum."""
        rho = self.momentum
        return (steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho)

    def private_steps(self, sampling_rate: float) -> int:
        """The DP-SGD steps in a round. An epoch is the steps that sample each example once."""
        return self.local_steps or max(1, round(self.local_epochs / sampling_rate))


def check_strategy(config: TrainingConfig, budget: Budget | None) -> None:
    strategy, level = config.strategy, budget and budget.level
    faults = {
        "its control variates assume plain SGD. Use optimizer='sgd' and no momentum": (
            strategy == "scaffold" and (config.optimizer != "sgd" or config.momentum)
        ),
        "its normalisation holds only for SGD. Use optimizer='sgd'": (
            strategy == "fednova" and config.optimizer != "sgd"
        ),
        "under client-level privacy, its control variates would be released without noise": (
            strategy == "scaffold" and level == "client"
        ),
        "under client-level privacy, its step counts would be released without noise": (
            strategy == "fednova" and level == "client"
        ),
        "under record-level privacy, one record of a new class would change every other record's "
        "gradient, which clipping does not bound": strategy == "fedrs" and level == "record",
    }
    for reason, applies in faults.items():
        if applies:
            raise SharedError(f"strategy={strategy!r} is refused: {reason}.")
