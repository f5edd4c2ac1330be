"""Federated training of any torch module."""
