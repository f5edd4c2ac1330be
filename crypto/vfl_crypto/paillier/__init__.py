"""Standard Paillier with generator n + 1, so keys and ciphertexts interoperate with `phe`.

Neither GMP's arithmetic nor the table look-ups here run in constant time.
"""
