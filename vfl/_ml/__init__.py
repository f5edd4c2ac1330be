"""Plaintext machine learning, which knows nothing of parties or protocols."""
