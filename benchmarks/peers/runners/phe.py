"""python-paillier, with gmpy2."""

import functools
import operator

import phe

from benchmarks.peers.runners.harness import in_turns, main, spot_checked

assert phe.util.HAVE_GMP


def encryption(inputs):
    public, private = phe.generate_paillier_keypair(n_length=2048)
    values = inputs["values"].tolist()
    ciphertexts = in_turns(lambda: ([public.encrypt(value) for value in values], None))
    return [private.decrypt(ciphertext) for ciphertext in spot_checked(ciphertexts)]


def product(inputs):
    public, private = phe.generate_paillier_keypair(n_length=2048)
    values = [public.encrypt(value) for value in inputs["values"].tolist()]
    vector, columns = [values[at] for at in inputs["picks"]], inputs["matrix"].T.tolist()

    def dot(column):
        return functools.reduce(operator.add, map(operator.mul, vector, column))

    sums = in_turns(lambda: ([dot(column) for column in columns], None))
    return [private.decrypt(total) for total in sums]


if __name__ == "__main__":
    main(encryption, product)
