"""Six workshops learn to classify a motor's faults from its sound and its vibration.

The sound reveals a worn bearing and the vibration a loose mount, so neither is enough alone. The
script trains under secure aggregation, prints a table, and writes multimodal.png.
"""

import numpy as np
import torch

from vfl.horizontal import (
    ConvGRUEncoder,
    GRUEncoder,
    MultimodalClassifier,
    MultimodalDataset,
    audio_features,
    dirichlet_partition,
    run_grid,
    sensor_features,
)

torch.set_num_threads(1)  # The model is too small to gain from more.
generator = np.random.default_rng(0)


def sound(worn):
    """A clip of its own length at 16 kHz, in which a worn bearing knocks."""
    seconds = np.arange(generator.integers(3000, 5000)) / 16_000
    knocks = (seconds + generator.uniform()) % 0.08 < 0.03
    return generator.normal(0, 0.05 + 0.5 * worn * knocks)


def vibration(loose):
    """Three axes, of which a loose mount tilts the first."""
    swing = np.sin(np.arange(12) * generator.uniform(0.5, 1) + generator.uniform(0, 2 * np.pi))
    return (
        np.outer(swing, [1, 1, 0])
        + np.array([loose - 0.5, 0, 1])
        + generator.normal(0, 0.5, (12, 3))
    )


def recordings(count):
    worn, loose = generator.integers(2, size=(2, count))
    modalities = {
        "sound": audio_features(map(sound, worn), 16_000, n_mels=16),
        "vibration": sensor_features(map(vibration, loose), standardize=False),
    }
    return MultimodalDataset(modalities, 2 * worn + loose)


def build(fusion):
    encoders = {
        "sound": ConvGRUEncoder(16, width=16, filters=8),
        "vibration": GRUEncoder(3, width=16),
    }
    return MultimodalClassifier(encoders, 4, fusion=fusion, heads=2, attention_units=16)


training = recordings(288)
results = run_grid(
    build,
    dirichlet_partition(training, training.labels, 6, alpha=5, random_state=0),
    recordings(300),
    validation=recordings(100),
    strategies=["fedavg"],
    fusions=["attention", "concatenation"],
    noise={"missing_modalities": [0.3], "missing_labels": [0.5], "wrong_labels": [0.4]},
    seeds=[0, 1],
    rounds=12,
    validate_every=3,
    batch_size=16,
    optimizer="adamw",
    learning_rate=0.01,
)
print(results)
results.plot("multimodal.png")
