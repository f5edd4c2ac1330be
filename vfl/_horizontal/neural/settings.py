"""Reads and checks the arguments that `Federation`, `Gossip` and `Hierarchy` have in common."""

from typing import Any, get_args

from vfl._base.arguments import choice, real, whole
from vfl._horizontal.neural.config import MAX_COUNT, Optimizer, Strategy, TrainingConfig
from vfl._horizontal.neural.rounds import Kind, ServerOptimizer
from vfl._horizontal.neural.trainer import Trainer, trainer_for


def checked_rate(rate: Any, name: str = "learning_rate") -> float:
    return real(name, rate, 1e-12, 1e6)


def rates_of(model: Any, rounds: int) -> list[float]:
    """Every round's at once, so that a bad last one costs no training."""
    if not callable(rate := model.learning_rate):
        return [checked_rate(rate)] * rounds
    return [checked_rate(rate(n), f"learning_rate({n})") for n in range(1, rounds + 1)]


def config_of(model: Any, learning_rate: float) -> TrainingConfig:
    steps, clip = model.local_steps, model.gradient_clip
    return TrainingConfig(
        choice("strategy", model.strategy, *get_args(Strategy)),
        choice("optimizer", model.optimizer, *get_args(Optimizer)),
        learning_rate,
        real("momentum", model.momentum, 0, 0.999),
        real("weight_decay", model.weight_decay, 0, 1e6),
        None if clip is None else real("gradient_clip", clip, 1e-12, 1e6),
        whole("batch_size", model.batch_size, 1, MAX_COUNT),
        whole("local_epochs", model.local_epochs, 1, MAX_COUNT),
        None if steps is None else whole("local_steps", steps, 1, MAX_COUNT),
        real("proximal_mu", model.proximal_mu, 0, 1e6),
        real("restriction", model.restriction, 0, 1),
        real("clip_range", model.clip_range, 1e-9, 1e6),
    )


def server_of(model: Any) -> ServerOptimizer:
    rate = model.server_learning_rate
    return ServerOptimizer(
        choice("server_optimizer", model.server_optimizer, *get_args(Kind)),
        None if rate is None else checked_rate(rate, "server_learning_rate"),
        real("server_momentum", model.server_momentum, 0, 0.999),
    )


def trainer_of(model: Any) -> Trainer:
    private = model.privacy is not None
    return trainer_for(
        model.module, model.loss, model.device, private=private, batch_norm=model.batch_norm
    )


def unused_copy(model: Any, trained: Trainer) -> Trainer:
    """For a result. A layer of a module that has run could have kept its inputs in an attribute."""
    trainer = trainer_of(model)
    trainer.weights.write(trained.weights.read())
    return trainer
