"""Reads tables from files: bytes to rows, rows to a sheet of text, and text to typed columns."""
