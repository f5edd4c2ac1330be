"""FATE's Paillier kernels, without the rest of FATE."""

from fate_utils import paillier

from benchmarks.peers.runners.harness import in_turns, main, spot_checked


def encryption(inputs):
    private, public, coder = paillier.keygen(2048)
    values = coder.encode_i64_vec(inputs["values"])
    ciphertexts = in_turns(lambda: (public.encrypt_encoded(values, obfuscate=True), None))
    checked = ciphertexts.slice_indexes(list(spot_checked(range(len(inputs["values"])))))
    return coder.decode_i64_vec(private.decrypt_to_encoded(checked))


def product(inputs):
    private, public, coder = paillier.keygen(2048)
    values = public.encrypt_encoded(coder.encode_i64_vec(inputs["values"]), obfuscate=True)
    vector, shape = values.slice_indexes(inputs["picks"].tolist()), inputs["matrix"].shape
    matrix = coder.encode_i64_vec(inputs["matrix"].ravel())
    sums = in_turns(lambda: (vector.matmul(public, matrix, [1, shape[0]], shape), None))
    return coder.decode_i64_vec(private.decrypt_to_encoded(sums))


if __name__ == "__main__":
    main(encryption, product)
