"""vfl beside other libraries, on the same data in the same run. See `__main__`."""
