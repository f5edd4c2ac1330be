"""Paillier, lattice products, shares and masks, and the typed channel that carries them.

Internal to vfl: names here may change between releases.
"""

__all__: list[str] = []
