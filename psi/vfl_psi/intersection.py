"""The entry points of a private set intersection, whatever route it takes."""

from vfl_psi.diffie_hellman import guest_intersect, host_intersect

__all__ = ["guest_intersect", "host_intersect"]
