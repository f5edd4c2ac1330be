"""Oblivious transfer (OT): base OTs over Curve25519, and their IKNP extension."""
