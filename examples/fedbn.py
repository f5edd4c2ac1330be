"""Four scanners show the same digits differently. Three ways to treat batch normalisation."""

import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import nn

from vfl.horizontal import Federation, adapt_batch_norm

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images / 16, dtype=torch.float32)[:, None]
labels = torch.tensor(digits.target)
scanners = {
    "clean": lambda x: x,
    "faint": lambda x: 0.15 * x + 0.8,
    "harsh": lambda x: 4 * x - 1,
    "grainy": lambda x: x + 0.25 * torch.randn_like(x),
    "dim": lambda x: 0.2 * x,
}
*splits, held_out = torch.randperm(len(labels)).split([250] * 5 + [547])
clients, tests = {}, {}
for (name, scan), rows in zip(scanners.items(), splits, strict=True):
    clients[name] = scan(images[rows]), labels[rows]
    tests[name] = scan(images[held_out])
newcomer, _ = clients.pop("dim")


def accuracy(module, scanner):
    return (module(tests[scanner]).argmax(1) == labels[held_out]).double().mean().item()


module = nn.Sequential(
    *(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()),
    *(nn.Linear(576, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10)),
)
scores = pd.DataFrame(index=list(clients))
for batch_norm in ("averaged", "pooled", "local"):
    federation = Federation(module, batch_norm=batch_norm, rounds=15, random_state=0).fit(clients)
    scores[batch_norm] = [accuracy(federation.client_module(name), name) for name in clients]
print(f"Test accuracy on each client's kind of image:\n{scores.round(3)}")

# A client that took no part in training needs statistics of its own, and no labels.
adapted = adapt_batch_norm(federation.module_, newcomer)
print(f"A new client, after FedBN: {accuracy(adapted, 'dim'):.3f}")
