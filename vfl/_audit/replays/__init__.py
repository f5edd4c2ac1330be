"""Simulated attacks, run on one party's view. One that fails here proves nothing."""
