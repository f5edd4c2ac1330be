"""Private set intersection on oblivious-transfer extension. `matching` is the whole protocol."""
