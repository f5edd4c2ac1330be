"""Trains every combination of strategy, fusion, noise and seed, and scores each."""

import copy
import inspect
import itertools
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

import pandas as pd
import torch

from vfl._base.arguments import choice, real, whole
from vfl._base.errors import InputError
from vfl._horizontal.multimodal.classifier import Fusion
from vfl._horizontal.multimodal.metrics import METRICS, classification_scores
from vfl._horizontal.multimodal.noise import (
    LocalClients,
    corrupt_labels,
    drop_labels,
    drop_modalities,
    local_datasets,
)
from vfl._horizontal.multimodal.results import NO_NOISE, GridResults
from vfl._horizontal.neural.config import MAX_COUNT, Strategy
from vfl._horizontal.neural.federation import Federation
from vfl._horizontal.neural.trainer import Data, as_dataset

_STRATEGIES: dict[str, dict[str, Any]] = {
    **{name: {"strategy": name} for name in get_args(Strategy)},
    # What FedMultimodal calls FedOpt is momentum at the server.
    "fedopt": {"server_optimizer": "momentum", "server_learning_rate": 0.5},
}
_EMULATORS: dict[str, Callable[..., Any]] = {
    "missing_modalities": drop_modalities,
    "missing_labels": drop_labels,
    "wrong_labels": corrupt_labels,
}
_SET_BY_THE_GRID = {
    "module": "build makes one for each run",
    "random_state": "seeds gives one for each run",
    "checkpoint": "one run would resume from another's",
}


def run_grid(
    build: Callable[[Any], torch.nn.Module],
    clients: LocalClients | Callable[[int], LocalClients],
    test: Data,
    *,
    validation: Data | None = None,
    strategies: Iterable[str] | Mapping[str, Mapping[str, Any]] = ("fedavg",),
    fusions: Iterable[str] = get_args(Fusion),
    noise: Mapping[str, Iterable[float]] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    metric: str = "macro_f1",
    validate_every: int = 1,
    on_result: Callable[[dict[str, Any]], object] | None = None,
    **settings: Any,
) -> GridResults:
    """Simulate a `Federation` for each strategy, fusion, noise and seed. Return `GridResults`.

    Parameters
    ----------
    build, fusions
        `build(fusion)` returns a new module for each of `fusions`. Torch is seeded for the call.
    clients
        A list or dict of local datasets, or a function that returns them for a seed.
    test
        The data on which each run is scored.
    validation, metric, validate_every
        With `validation`, a run is scored at its best round by `metric`, among every
        `validate_every`th round and the last. Otherwise it is scored at the last round.
    strategies
        Names of `Federation`'s strategies or "fedopt", or a dict from any name to its arguments.
    noise
        A dict of rates for "missing_modalities", "missing_labels" and "wrong_labels". Each rate is
        applied alone, to the clients only, and there is always a run without noise.
    seeds
        One run is made for each. A seed fixes the initial weights, the noise and the training.
    on_result
        Called with each run's row as soon as that run ends.
    settings
        Further arguments of `Federation`, for all runs. A strategy's own take precedence.
    """
    if isinstance(build, torch.nn.Module) or not callable(build):
        raise InputError("build must be a function that takes a fusion and returns a new module.")
    if not (on_result is None or callable(on_result)):
        raise InputError("on_result must be a function that takes a run's row.")
    arguments, faults = _arguments(strategies, settings), _faults(noise)
    fusions = _listed("fusions", fusions)
    seeds = [whole("A seed", seed, 0, 2**32 - 1) for seed in _listed("seeds", seeds)]
    metric = choice("metric", metric, *METRICS)
    every = whole("validate_every", validate_every, 1, MAX_COUNT)
    test = as_dataset("test", test)
    held_out = None if validation is None else as_dataset("validation", validation)
    for own in arguments.values():
        if own.get("batch_norm") == "local":
            raise InputError(
                "run_grid scores one module, and batch_norm='local' gives each client its own."
            )
        if own.get("batch_norm") == "pooled" and held_out is not None:
            raise InputError(
                "batch_norm='pooled' has its statistics only after the last round, so validation "
                "cannot choose an earlier one. Leave it out."
            )

    rows = []
    for seed in seeds:
        clean = local_datasets(clients(seed) if callable(clients) else clients)
        # Ahead of the training, so that a mistake in the last combination shows at once.
        noisy = {fault: _with_noise(clean, *fault, seed) for fault in faults}
        modules = {fusion: _built(build, fusion, seed) for fusion in fusions}
        for strategy, fusion, (kind, rate) in itertools.product(arguments, fusions, faults):
            started = time.process_time()
            federation = Federation(modules[fusion], random_state=seed, **arguments[strategy])
            best = _fit(federation, noisy[kind, rate], held_out, metric, every)
            scores = classification_scores(federation.module_, test, device=federation.device)
            row = {"strategy": strategy, "fusion": fusion, "noise": kind, "rate": rate}
            row |= {"seed": seed, "round": best, **scores}
            row |= {"epsilon": federation.epsilon_, "cpu_seconds": time.process_time() - started}
            rows.append(row)
            if on_result:
                on_result(dict(row))
    return GridResults(pd.DataFrame(rows), metric)


def _fit(
    federation: Federation, clients: LocalClients, validation: Any, metric: str, every: int
) -> int:
    """Leave `module_` as it was in the best round, and return that round."""
    if validation is None:
        return len(federation.fit(clients).history_)
    best_round, best_score, best_state = 0, -math.inf, dict[str, Any]()

    def consider(round: int, module: torch.nn.Module) -> None:
        nonlocal best_round, best_score, best_state
        score = classification_scores(module, validation, device=federation.device)[metric]
        if math.isnan(score):
            raise InputError(f"validation has too few classes to choose a round by {metric}.")
        if score > best_score:
            best_round, best_score, best_state = round, score, copy.deepcopy(module.state_dict())

    federation.fit(clients, on_round=lambda n, module: None if n % every else consider(n, module))
    if (last := len(federation.history_)) % every or not last:
        consider(last, federation.module_)
    federation.module_.load_state_dict(best_state)
    return best_round


def _listed(name: str, values: Any) -> list[Any]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []
    if not listed or any(listed.count(value) > 1 for value in listed):
        raise InputError(f"{name} must be a list of distinct values, not {values!r}.")
    return listed


def _arguments(strategies: Any, settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    names = _listed("strategies", strategies)
    if not isinstance(strategies, Mapping):
        strategies = {name: _STRATEGIES[choice("A strategy", name, *_STRATEGIES)] for name in names}
    if "strategy" in settings:
        raise InputError("run_grid takes strategies, a list, in place of strategy.")
    for name, own in strategies.items():
        if not isinstance(own, Mapping):
            raise InputError(f"Strategy {name!r} must be a dict of Federation's arguments.")
        for key in {*settings, *own}:
            if key in _SET_BY_THE_GRID:
                raise InputError(f"run_grid takes no {key}: {_SET_BY_THE_GRID[key]}.")
            if key not in inspect.signature(Federation).parameters:
                raise InputError(f"Neither run_grid nor Federation has an argument {key!r}.")
    return {name: {**settings, **own} for name, own in strategies.items()}


def _faults(noise: Any) -> list[tuple[str, float]]:
    if not (noise is None or isinstance(noise, Mapping)):
        raise InputError("noise must be a dict such as {'wrong_labels': [0.1, 0.3]}.")
    faults = [
        (choice("A kind of noise", kind, *_EMULATORS), real("A rate", rate, 0, 1))
        for kind, rates in (noise or {}).items()
        for rate in _listed(f"The rates of {kind}", rates)
    ]
    return [(NO_NOISE, 0.0), *(fault for fault in faults if fault[1])]


def _with_noise(clients: dict[Any, Any], kind: str, rate: float, seed: int) -> LocalClients:
    if kind == NO_NOISE:
        return clients
    left: LocalClients = _EMULATORS[kind](clients, rate, random_state=seed)
    if len(left) < 2:
        raise InputError(
            f"With seed {seed}, {kind} at {rate:g} leaves {len(left)} of {len(clients)} clients. "
            "Lower the rate, or use more clients."
        )
    return left


def _built(build: Callable[[Any], torch.nn.Module], fusion: str, seed: int) -> torch.nn.Module:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return build(fusion)
