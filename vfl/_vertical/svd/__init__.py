"""Rating models over parties that share users and hold different items."""
