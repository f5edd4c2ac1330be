"""What the guest would have had without hosts: a model of the same kind, fitted in plaintext."""
