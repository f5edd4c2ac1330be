"""What one party sent and received in a job: kept in a file, and read against the declarations."""
