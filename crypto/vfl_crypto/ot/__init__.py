"""Oblivious transfer (OT): base OTs over Curve25519, their IKNP extension, and correlated OT."""
