"""Paillier, BFV, oblivious transfer, secret shares, secure sums, and typed channels.

Internal to vfl: names here may change between releases.
"""

__all__: list[str] = []
