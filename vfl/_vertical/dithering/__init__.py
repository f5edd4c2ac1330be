"""The rule on refits: noise that keeps a few rows from showing in the difference of two jobs."""
