"""Runs each protocol on made data, and checks the privacy claims against what crossed."""
