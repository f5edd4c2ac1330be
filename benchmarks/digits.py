"""What the benchmarks on digits share. The data is in `shared/data` beside the checkout.

MNIST is by LeCun, Cortes and Burges, USPS by Hull, and optdigits by Alpaydin and Kaynak.
"""

import sys
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).absolute().parents[2] / "shared" / "data" / "digits"
SEEDS = 0, 1, 2


def load(file, part="", brightest=255):
    """Images from 0 to 1 with one channel, and their labels."""
    if not FOLDER.is_dir():
        sys.exit(f"This benchmark needs the digits in {FOLDER}.")
    with np.load(FOLDER / f"{file}.npz") as arrays:
        images, labels = arrays[f"x{part}"], arrays[f"y{part}"]
    return torch.tensor(images / brightest).float()[:, None], torch.tensor(labels).long()


@torch.no_grad()
def outputs(module, images):
    return torch.cat([module(batch) for batch in images.split(500)])


def accuracy(module, images, labels):
    """In percent."""
    return 100 * (outputs(module, images).argmax(1) == labels).double().mean().item()


def spread(values, digits=1):
    """The mean and the standard deviation over seeds."""
    return f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"


def chosen(parts):
    """Those named on the command line, or else all."""
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"No part is called {unknown.pop()}. The parts are {', '.join(parts)}.")
    return sys.argv[1:] or list(parts)
