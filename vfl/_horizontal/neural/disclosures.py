"""What the sums over a module's clients showed."""

import torch

from vfl._horizontal.disclosures import horizontal_disclosures
from vfl._horizontal.jobs import COORDINATOR
from vfl._horizontal.neural.rounds import Rounds
from vfl._horizontal.privacy import Budget

_BY_STRATEGY = {"scaffold": "the changes in their controls", "fednova": "their numbers of steps"}


def module_disclosures(work: Rounds, round: str) -> dict[str, list[str]]:
    """`round` is what one is called."""
    coordinator, budget = work.coordinator, work.coordinator.join.budget
    terms = "gradients in each step" if work.in_step else f"updates in each {round}"
    sums = summed(work, terms, budget) + ", and the examples' class weights" * work.weighs_classes
    seen = horizontal_disclosures(coordinator, "its module's shape", sums)
    if budget:
        return seen
    exact = [
        "The coordinator chose the weights and the size of a batch. With few examples in a round, "
        "those examples can be rebuilt from the sum."
    ]
    if work.cohort < len(coordinator.names):
        exact.append(
            "Sums over different parties, which can give one party's count exactly, and its "
            "update nearly."
        )
    trained = set(work.bench.weights.parameters)
    layers = work.bench.module.modules()
    tables = torch.nn.Embedding | torch.nn.EmbeddingBag
    if any(isinstance(layer, tables) and layer.weight in trained for layer in layers):
        exact.append("Which rows of an embedding moved, and so which tokens the parties hold.")
    seen[COORDINATOR] += exact
    return seen


def summed(work: Rounds, terms: str, budget: Budget | None) -> str:
    by_client = budget is not None and budget.level == "client"
    unit = work.bench.weighed_by if not budget else "clients" if by_client else "examples"
    sums = f"the number of {unit}, and the {terms}"
    beside = [] if budget else ["their weights", "their losses"]
    if not (by_client or work.in_step):
        beside.append("how many of their values were clipped")
    if extra := _BY_STRATEGY.get(work.recipe.strategy):
        beside.append(extra)
    if beside:
        sums += f", with {', '.join(beside)}"
    if work.bench.weights.batch_norm == "pooled":
        sums += ", and the count, mean and variance of each normalised layer's inputs"
    return sums
