"""Runs a party's tasks on its own Dask cluster. `address` and `pools` load without Dask."""
