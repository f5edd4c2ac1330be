"""The connections, workers and failure of the jobs that one call runs."""
