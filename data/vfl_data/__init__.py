"""The table that `vfl demo` uses. `README.md` in this folder gives its credit and licence."""
