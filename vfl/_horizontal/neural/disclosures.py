"""What the sums over a module's clients showed."""

import torch

from vfl._horizontal.disclosures import horizontal_disclosures
from vfl._horizontal.jobs import COORDINATOR
from vfl._horizontal.neural.rounds import RoundRunner
from vfl._horizontal.privacy import Budget

_BY_STRATEGY = {"scaffold": "the changes in their controls", "fednova": "their numbers of steps"}


def module_disclosures(runner: RoundRunner, round: str) -> dict[str, list[str]]:
    """`round` is what one is called."""
    coordinator, budget = runner.coordinator, runner.coordinator.join.budget
    terms = "gradients in each step" if runner.steps_jointly else f"updates in each {round}"
    sums = (
        summed(runner, terms, budget) + ", and the examples' class weights" * runner.weighs_classes
    )
    seen = horizontal_disclosures(coordinator, "its module's shape", sums)
    if budget:
        return seen
    exact = [
        "The coordinator chose the weights and the size of a batch. With few examples in a round, "
        "those examples can be rebuilt from the sum."
    ]
    if runner.cohort < len(coordinator.names):
        exact.append(
            "Sums over different parties, which can give one party's count exactly, and its "
            "update nearly."
        )
    trained = set(runner.trainer.weights.parameters)
    layers = runner.trainer.module.modules()
    tables = torch.nn.Embedding | torch.nn.EmbeddingBag
    if any(isinstance(layer, tables) and layer.weight in trained for layer in layers):
        exact.append("Which rows of an embedding moved, and so which tokens the parties hold.")
    seen[COORDINATOR] += exact
    return seen


def summed(runner: RoundRunner, terms: str, budget: Budget | None) -> str:
    by_client = budget is not None and budget.level == "client"
    unit = runner.trainer.weighed_by if not budget else "clients" if by_client else "examples"
    sums = f"the number of {unit}, and the {terms}"
    beside = [] if budget else ["their weights", "their losses"]
    if not (by_client or runner.steps_jointly):
        beside.append("how many of their values were clipped")
    if extra := _BY_STRATEGY.get(runner.config.strategy):
        beside.append(extra)
    if beside:
        sums += f", with {', '.join(beside)}"
    if runner.trainer.weights.batch_norm == "pooled":
        sums += ", and the count, mean and variance of each normalised layer's inputs"
    return sums
