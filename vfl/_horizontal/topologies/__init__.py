"""Training with no server, and with two levels of them."""
