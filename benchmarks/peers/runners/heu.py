"""SecretFlow's HEU, with ZPaillier."""

import heu

from benchmarks.peers.runners.harness import in_turns, main, spot_checked


def encryption(inputs):
    kit, encoder = _kit()
    values = kit.array(inputs["values"], encoder)
    ciphertexts = in_turns(lambda: (kit.encryptor().encrypt(values), None))
    return kit.decryptor().decrypt(spot_checked(ciphertexts)).to_numpy(encoder)


def product(inputs):
    kit, encoder = _kit()
    vector = kit.encryptor().encrypt(kit.array(inputs["values"][inputs["picks"]], encoder))
    matrix = kit.array(inputs["matrix"], encoder)
    sums = in_turns(lambda: (kit.evaluator().matmul(vector, matrix), None))
    return kit.decryptor().decrypt(sums).to_numpy(encoder)


def _kit():
    kit = heu.numpy.setup(heu.phe.SchemaType.ZPaillier, 2048)
    return kit, kit.integer_encoder(scale=1)


if __name__ == "__main__":
    main(encryption, product)
