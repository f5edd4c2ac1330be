"""The `vfl` command."""
