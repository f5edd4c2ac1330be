"""Training over parties that hold the same columns for different people."""
