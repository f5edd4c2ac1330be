"""Decentralised (gossip) and hierarchical training."""
