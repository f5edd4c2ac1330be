"""Standard errors and tests for the weights of a fitted regression."""
