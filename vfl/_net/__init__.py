"""Links between parties, their certificates and home folders, and a party's Dask workers."""
