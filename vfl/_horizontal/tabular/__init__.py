"""Logistic regression and factorization machines on tables. Nothing here needs torch."""
