"""One module for each library. It runs in that library's environment, on Python 3.10 or later."""
