"""A host's server: its policy, log and stored model parts."""
