"""Computation on secret shares, among the guest and its hosts."""
