"""A client asks that the digit 9 be forgotten. FedAU hides it at once, but does not erase it."""

import time

import pandas as pd
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn

from vfl.horizontal import Federation, Forgettable, iid_partition, membership_auc

torch.manual_seed(0)
digits, order = load_digits(), torch.randperm(1797)
images = torch.tensor(digits.data / 16, dtype=torch.float32)[order]
labels = torch.tensor(digits.target)[order]
training, spare, (test_images, test_labels) = zip(
    images.split([1100, 200, 497]), labels.split([1100, 200, 497]), strict=True
)
clients, is_nine = iid_partition(training, 5, random_state=0), test_labels == 9
nines, _ = Forgettable(training, label=9).split()


@torch.no_grad()
def measure(module):
    right = (module(test_images).argmax(1) == test_labels).double()
    # What anyone with the module and 200 labelled images can do.
    fresh = LogisticRegression(max_iter=1000).fit(module[:-1](spare[0]), spare[1])
    return {
        "nines": right[is_nine].mean().item(),
        "others": right[~is_nine].mean().item(),
        "membership AUC": membership_auc(module, nines, (test_images, test_labels)),
        "nines, fresh head": fresh.score(module[:-1](test_images[is_nine]), test_labels[is_nine]),
    }


module = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
federation = Federation(module, rounds=15, local_epochs=3, learning_rate=0.3, random_state=0)
without_nines = [Forgettable(data, label=9).split()[1] for data in clients]
steps = {
    # The request is made before training, so that its head is trained along the way.
    "trained": lambda: federation.fit([Forgettable(clients[0], label=9), *clients[1:]]),
    "unlearned": federation.unlearn,
    "retrained": lambda: federation.fit(without_nines),
}
rows = {}
for name, step in steps.items():
    started = time.process_time()
    step()
    rows[name] = {"CPU seconds": time.process_time() - started} | measure(federation.module_)
scores = pd.DataFrame(rows).T
print(scores.round(3).to_string())
