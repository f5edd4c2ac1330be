"""Links that carry the bytes of a channel: in memory, or over a network."""
