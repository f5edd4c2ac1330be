"""Screening and scorecards, which both start from counts of a label in bins."""
