"""Factorization machines (FMs) over columns that several parties hold."""
