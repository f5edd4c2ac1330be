"""Sums of clients' vectors modulo 2**64, opened to a coordinator under four kinds of protection."""
