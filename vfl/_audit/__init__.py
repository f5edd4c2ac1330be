"""Runs each protocol on synthetic data, and checks the privacy claims against what crossed."""
