"""Activities from a phone's accelerometer and gyroscope, under FedMultimodal's protocol.

The noise part writes activity-noise.png.
"""

import argparse
import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch.utils.data import Subset

from vfl.horizontal import (
    ConvGRUEncoder,
    GridResults,
    MultimodalClassifier,
    MultimodalDataset,
    dirichlet_partition,
    run_grid,
    sensor_features,
)

ROOT = Path(__file__).resolve().parents[1]
WINDOWS = np.load(ROOT.parent / "shared/data/sensors/hapt_windows.npz")
SIGNALS, LABELS, SUBJECTS = WINDOWS["x"].transpose(0, 2, 1), WINDOWS["y"], WINDOWS["subject"]
TESTED = np.isin(SUBJECTS, [2, 4, 9, 10, 12, 13, 18, 20, 24])  # UCI-HAR's official split.
AXES = {"accelerometer": slice(0, 3), "gyroscope": slice(3, 6)}
SENSORS = {"both": [*AXES], **{name: [name] for name in AXES}}
KINDS = ["missing_modalities", "missing_labels", "wrong_labels"]
PARTS = {
    "headline": [{"strategy": s, "alpha": a} for s in ("fedopt", "fedavg") for a in (5.0, 0.1)],
    "fusions": [{"fusion": "attention"}, {"fusion": "concatenation"}],
    "modalities": [{"sensors": name} for name in SENSORS],
    "noise": [{}],
}
PROTOCOL = {
    "client_fraction": 0.1,
    "batch_size": 16,
    "learning_rate": 0.05,
    "momentum": 0.9,
    "weight_decay": 1e-5,
    "gradient_clip": 10,
    "aggregation": "plain",  # A masked sum has the same value.
}


class Setting(NamedTuple):
    seed: int
    rounds: int
    width: int
    validate_every: int
    strategy: str = "fedopt"
    alpha: float = 5.0
    fusion: str = "attention"
    sensors: str = "both"


@functools.cache
def dataset(sensors):
    features = {name: sensor_features(SIGNALS[..., AXES[name]]) for name in SENSORS[sensors]}
    return MultimodalDataset(features, LABELS)


def split(data, alpha, seed):
    """Each training subject gives a fifth to validation, and the rest to five clients."""
    generator, clients, held_out = np.random.default_rng(seed), [], []
    for subject in np.unique(SUBJECTS[~TESTED]):
        rows = generator.permutation(np.flatnonzero(subject == SUBJECTS))
        own, spare = np.split(rows, [len(rows) - len(rows) // 5])
        state = int(generator.integers(2**32))
        part = Subset(data, own.tolist())
        clients += dirichlet_partition(part, LABELS[own], 5, alpha=alpha, random_state=state)
        held_out += spare.tolist()
    return clients, Subset(data, held_out)


def run(setting, noise, record):
    def build(fusion):
        width, names = setting.width, SENSORS[setting.sensors]
        encoders = {name: ConvGRUEncoder(3, width=width, filters=width // 4) for name in names}
        return MultimodalClassifier(encoders, 6, fusion=fusion, attention_units=4 * width)

    data = dataset(setting.sensors)
    clients, validation = split(data, setting.alpha, setting.seed)
    run_grid(
        build,
        clients,
        Subset(data, np.flatnonzero(TESTED).tolist()),
        validation=validation,
        strategies=[setting.strategy],
        fusions=[setting.fusion],
        noise=noise,
        seeds=[setting.seed],
        rounds=setting.rounds,
        validate_every=setting.validate_every,
        on_result=lambda row: record(setting._asdict() | row),
        **PROTOCOL,
    )


def run_part(part, options, rows):
    """That part's runs, from the log where it has them."""

    def record(row):
        print(line := json.dumps(row), flush=True)
        rows[key(row)] = row
        if options.log:
            with options.log.open("a") as log:
                print(line, file=log)

    noise, keys = dict.fromkeys(KINDS, options.rates) if part == "noise" else {}, []
    faults = [("none", 0), *((kind, rate) for kind in noise for rate in options.rates)]
    for seed in options.seeds:
        for changes in PARTS[part]:
            setting = Setting(
                seed, options.rounds, options.width, options.validate_every, **changes
            )
            keys += (needed := [(*setting, *fault) for fault in faults])
            if not rows.keys() >= {*needed}:
                run(setting, noise, record)
    return pd.DataFrame([rows[needed] for needed in keys])


def key(row):
    return tuple(row[name] for name in [*Setting._fields, "noise", "rate"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--width", type=int, default=128, help="scales the encoders and attention")
    parser.add_argument("--validate-every", type=int, default=10, help="the paper's is 1")
    parser.add_argument("--rates", nargs="+", type=float, default=[0.1, 0.2, 0.3, 0.4, 0.5])
    parser.add_argument("--log", type=Path, help="keeps each run, so that none is repeated")
    options = parser.parse_args()
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    rows = {key(row): row for row in map(json.loads, logged)}

    for part in options.parts:
        runs = run_part(part, options, rows)
        cells = runs.groupby([*Setting._fields[4:], "noise", "rate"], sort=False)
        table = 100 * cells[["macro_f1", "accuracy", "uar", "auc"]].agg(["mean", "std"])
        print(f"\n{part}: {options.rounds} rounds, {runs.cpu_seconds.sum():.0f} CPU s")
        print(table.round(1).to_string(), flush=True)
        if part == "noise":
            GridResults(runs).plot("activity-noise.png")


if __name__ == "__main__":
    main()
