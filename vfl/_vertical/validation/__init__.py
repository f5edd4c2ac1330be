"""Held-out rows: splits and cross-validation."""
