"""Secure aggregation among many clients, and the speed of the noise. Run it on a quiet machine."""

import time

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.measuring import machine
from benchmarks.peers.runners.ours import secure_mean
from vfl_crypto import discrete_gaussian
from vfl_crypto.sums.graph import Graph

CLIENTS, THRESHOLD, SIZE = 100, 67, 1_000_000

print(machine())
updates = np.random.default_rng(0).normal(0, 0.1, (CLIENTS, SIZE)).astype(np.float32)
keys = [Ed25519PrivateKey.generate() for _ in updates]
started = time.process_time()
mean, round = secure_mean(updates, keys, THRESHOLD)
seconds = time.process_time() - started
assert np.abs(mean - updates.mean(axis=0)).max() < 1e-6
print(f"{CLIENTS} clients, {Graph(round).degree} neighbours each: {seconds:.1f} CPU s")

started = time.process_time()
discrete_gaussian.sample(10 * SIZE, 1e16)
print(f"Noise: {10 / (time.process_time() - started):.1f} million samples a CPU second (target 1)")
