"""One module for each protocol: who learns what, its messages, then a function for each role."""
