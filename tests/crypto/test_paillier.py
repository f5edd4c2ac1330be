import random

import gmpy2
import numpy as np
import phe
import pytest
from gmpy2 import mpz
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from vfl_crypto.errors import EncodingError, Error, ProtocolError
from vfl_crypto.paillier import primes
from vfl_crypto.paillier.fixed_base import power_table
from vfl_crypto.paillier.keys import PrivateKey, PublicKey, generate_key
from vfl_crypto.paillier.multiexp import Bases
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.paillier.split import join

integers = st.integers(-(2**2047), 2**2047)


def phe_key(key):
    return phe.PaillierPrivateKey(phe.PaillierPublicKey(int(key.public.n)), key.p, key.q)


@given(integers)
def test_phe_decrypts_our_ciphertexts(key, plaintext):
    for ciphertext in [*key.encrypt([plaintext]), key.public.encrypt(plaintext)]:
        assert phe_key(key).raw_decrypt(int(ciphertext)) == plaintext % key.public.n


@given(integers)
def test_we_decrypt_phe_ciphertexts(key, plaintext):
    plaintext %= int(key.public.n)
    assert key.decrypt(mpz(phe_key(key).public_key.raw_encrypt(plaintext))) == plaintext


def test_a_key_made_by_phe_works_here():
    public, private = phe.generate_paillier_keypair(n_length=2048)
    ours = PrivateKey(private.p, private.q)
    total = phe.EncryptedNumber(public, int(ours.encrypt([40])[0])) + public.encrypt(2)
    assert private.decrypt(total) == ours.decrypt(mpz(total.ciphertext())) == 42


def test_equal_plaintexts_get_fresh_randomness_modulo_both_primes(key):
    ciphertexts = key.encrypt([7] * 200) + [key.public.encrypt(7) for _ in range(20)]
    for prime in (key.p, key.q):
        assert len({c % prime for c in ciphertexts}) == 220
        assert {gmpy2.legendre(c, prime) for c in ciphertexts[:200]} == {-1, 1}


@given(st.integers(0, 2**1023))
def test_the_table_gives_plain_powers(key, exponent):
    [(low, log)] = power_table(key.p, key.roots[0]).powers([exponent])
    assert join(low, log, mpz(key.p)) == pow(mpz(key.roots[0]), key.p * exponent, key.p**2)


def test_the_root_generates_the_whole_group(monkeypatch):
    monkeypatch.setattr(primes, "_COFACTOR_BITS", 10)
    for _ in range(20):
        prime, root = primes.prime_with_root(15)
        assert prime >> 13 == 3
        assert len({pow(root, power, prime) for power in range(prime - 1)}) == prime - 1


def test_a_larger_key_has_its_size_and_works():
    key = generate_key(2304)
    assert key.public.bits == 2304
    assert phe_key(key).raw_decrypt(int(key.encrypt([5])[0])) == 5


def test_a_1024_bit_key_is_refused_by_maker_and_receiver():
    with pytest.raises(Error, match="1024 bits is refused"):
        generate_key(1024)
    public, _ = phe.generate_paillier_keypair(n_length=1024)
    with pytest.raises(Error, match="1024 bits is refused"):
        PublicKey.from_bytes(public.n.to_bytes(256))


def test_a_modulus_with_a_small_factor_is_refused():
    with pytest.raises(ProtocolError, match="small factor"):
        PublicKey.from_bytes((2**2048 - 1).to_bytes(256))


def test_invalid_ciphertexts_are_refused(key):
    public = key.public
    for value in (0, public.square, key.p):
        with pytest.raises(ProtocolError):
            Bases.from_ciphertexts(public, public.ciphertexts_to_bytes([mpz(value)]), 1)
    with pytest.raises(ProtocolError, match="wrong number"):
        public.ciphertexts_from_bytes(bytes(511), 1)
    with pytest.raises(ProtocolError, match="not a unit"):
        key.decrypt(mpz(key.q))


def test_a_private_key_does_not_print(key):
    assert repr(key) == "PrivateKey()"


@given(st.data())
def test_multi_exponentiation_equals_plain_powers(key, data):
    rows, size = data.draw(st.integers(1, 60)), 2 ** data.draw(st.integers(0, 60))
    exponents = data.draw(arrays(np.int64, (rows, 2), elements=st.integers(-size, size)))
    ciphertexts, square = key.encrypt(range(rows)), key.public.square
    bases = Bases.from_ciphertexts(key.public, key.public.ciphertexts_to_bytes(ciphertexts), rows)
    for column, result in zip(exponents.T.tolist(), bases.dot(exponents), strict=True):
        expected = 1
        for ciphertext, exponent in zip(ciphertexts, column, strict=True):
            expected = expected * pow(ciphertext, exponent, square) % square
        assert result == expected


@given(st.integers(1, 2**150), st.integers(0, 99))
def test_masked_slots_hold_the_extremes_of_their_bound(bound, seed):
    packing = Packing(2048, bound)
    values = random.Random(seed).choices([-bound, bound, 0], k=packing.slots)
    masks = packing.draw_masks()
    plaintext = packing.pack(values) + packing.pack(masks)
    assert 0 <= plaintext < 2**2047
    assert [s - m for s, m in zip(packing.unpack(plaintext), masks, strict=True)] == values


def test_masks_have_40_spare_bits():
    packing = Packing(2048, 2**80)
    assert max(mask for _ in range(20) for mask in packing.draw_masks()) > 2 * 2**80 * 2**40


def test_a_slot_wider_than_the_key_is_refused():
    with pytest.raises(EncodingError):
        Packing(2048, 2**2040)
