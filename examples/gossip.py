"""Nine sites with skewed digits train one network: in a ring, under edge servers, and under one."""

import pandas as pd
import torch
from sklearn.datasets import load_digits

from vfl.horizontal import Federation, Gossip, Hierarchy, dirichlet_partition

digits = load_digits()
images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
sites = dirichlet_partition((images[:1400], labels[:1400]), labels[:1400], 9, random_state=0)
test = images[1400:], labels[1400:]

torch.manual_seed(0)
module = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
settings = {"local_epochs": 2, "learning_rate": 0.3, "random_state": 0}

# Neighbours see each other's models. With private data, pass privacy=vfl.DP(...) instead.
ring = Gossip(module, "ring", unsafe_share_models=True, rounds=21, mixing_steps=3, **settings)
ring.fit(sites, test)
by_node = ring.node_history_["validation_accuracy"].unstack()
print(by_node.join(ring.history_["consensus_distance"])[::4].T.round(3).to_string())
print("\nclient 1 learned:", *ring.disclosures_["client 1"], sep="\n  ")

edges = {"north": sites[:3], "middle": sites[3:6], "south": sites[6:]}
hierarchy = Hierarchy(module, rounds=7, edge_rounds=3, **settings).fit(edges, test)
server = Federation(module, rounds=21, **settings).fit(sites, test)

scores = pd.Series(
    {
        "ring, worst node": by_node.iloc[-1].min(),
        "ring, best node": by_node.iloc[-1].max(),
        "hierarchy": hierarchy.history_["validation_accuracy"].iloc[-1],
        "one server": server.history_["validation_accuracy"].iloc[-1],
    }
)
print(f"\nTest accuracy\n{scores.round(3).to_string()}")
