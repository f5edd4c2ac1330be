"""The public figures of a module's job, which its disclosures quote."""

import torch

from vfl._base.disclosures import Disclosures, Exchange, learned
from vfl._base.leakage import Figures
from vfl._horizontal.leakage import UNLEARNING
from vfl._horizontal.neural.rounds import RoundRunner
from vfl._horizontal.neural.unlearning.protocol import MeanHeads
from vfl._horizontal.privacy import Budget


def module_figures(runner: RoundRunner, round: str, budget: Budget | None) -> Figures:
    """`round` is what one is called. In a hierarchy, `budget` is the one that the edges spend."""
    by_client = budget is not None and budget.level == "client"
    trainer, strategy = runner.trainer, runner.config.strategy
    trained, tables = set(trainer.weights.parameters), torch.nn.Embedding | torch.nn.EmbeddingBag
    layers = trainer.module.modules()
    return {
        "exact": not budget,
        "unit": trainer.weighed_by if not budget else "clients" if by_client else "examples",
        "terms": "gradients in each step" if runner.steps_jointly else f"updates in each {round}",
        "counts_clipped": not (by_client or runner.steps_jointly),
        "scaffold": strategy == "scaffold",
        "fednova": strategy == "fednova",
        "weighs_classes": runner.weighs_classes,
        "pooled": trainer.weights.batch_norm == "pooled",
        "samples_clients": runner.cohort < len(runner.coordinator.names),
        "embedding": any(isinstance(one, tables) and one.weight in trained for one in layers),
    }


def after_unlearning(trained: dict[str, list[str]], heads: MeanHeads) -> Disclosures:
    """`trained` has the disclosures of training, with the coordinator's first."""
    kinds = ["samples" if label is None else f"class {label}" for label in heads.by_label]
    figures = {"requesters": heads.requesters, "kinds": " and for ".join(kinds)}
    exchange, (coordinator, *clients) = Exchange([UNLEARNING], figures), trained
    more = {coordinator: learned("guest", exchange)} | dict.fromkeys(
        clients, learned("host", exchange)
    )
    return Disclosures({name: [*seen, *more[name]] for name, seen in trained.items()})
