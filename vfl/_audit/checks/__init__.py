"""Checks on recorded traffic. Each function is named after the claim that it checks."""
