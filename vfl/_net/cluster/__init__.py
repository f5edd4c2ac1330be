"""Runs a party's tasks on its own Dask cluster. `address` and `crews` load without Dask."""
