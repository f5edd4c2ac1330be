"""Factorization machines: what each party computes by itself, and the whole jobs."""
