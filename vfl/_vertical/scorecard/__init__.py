"""Screening and scorecards, which both start from each bin's numbers of rows and events."""
