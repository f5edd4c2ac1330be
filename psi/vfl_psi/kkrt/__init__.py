"""KKRT private set intersection, on OT extension. `matching` is the whole protocol."""
