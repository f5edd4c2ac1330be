"""Ten clients with skewed digits train one network, under secure aggregation."""

import torch
from sklearn.datasets import load_digits

from vfl.horizontal import Federation, dirichlet_partition

digits = load_digits()
images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
clients = dirichlet_partition((images[:1400], labels[:1400]), labels[:1400], 10, random_state=0)

torch.manual_seed(0)
module = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
federation = Federation(module, rounds=12, local_epochs=3, learning_rate=0.3, random_state=0)
federation.fit(clients, validation=(images[1400:], labels[1400:]))

print(federation.history_[["clients", "loss", "validation_accuracy", "bytes"]])
print(f"Test accuracy: {federation.history_.validation_accuracy.iloc[-1]:.3f}")
