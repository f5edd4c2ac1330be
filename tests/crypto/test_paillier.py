import math
import random

import gmpy2
import numpy as np
import phe
import pytest
from gmpy2 import mpz
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array

from vfl_crypto.errors import EncodingError, Error, ProtocolError
from vfl_crypto.paillier import batches, keys
from vfl_crypto.paillier.fixed_base import PowerTable, power_table
from vfl_crypto.paillier.keys import PrivateKey, PublicKey, generate_key
from vfl_crypto.paillier.multiexp import Bases
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.paillier.split import join, split

integers = st.integers(-(2**2047), 2**2047)


def phe_key(key):
    return phe.PaillierPrivateKey(phe.PaillierPublicKey(int(key.public.n)), key.p, key.q)


@settings(max_examples=6)
@given(integers)
@example(-1)
@example(2**2048)
def test_phe_decrypts_our_ciphertexts(key, plaintext):
    for ciphertext in [*key.encrypt([plaintext]), key.public.encrypt(plaintext)]:
        assert phe_key(key).raw_decrypt(int(ciphertext)) == plaintext % key.public.n


@settings(max_examples=6)
@given(integers)
@example(-1)
def test_we_decrypt_phe_ciphertexts(key, plaintext):
    plaintext %= int(key.public.n)
    assert key.decrypt(mpz(phe_key(key).public_key.raw_encrypt(plaintext))) == plaintext


def test_a_key_made_by_phe_works_here():
    public, private = phe.generate_paillier_keypair(n_length=2048)
    ours = PrivateKey(private.p, private.q)
    total = phe.EncryptedNumber(public, int(ours.encrypt([40])[0])) + public.encrypt(2)
    assert private.decrypt(total) == ours.decrypt(mpz(total.ciphertext())) == 42


def test_equal_plaintexts_get_fresh_randomness_modulo_both_primes(key):
    ciphertexts = key.encrypt([7] * 60) + [key.public.encrypt(7) for _ in range(4)]
    for prime in (key.p, key.q):
        assert len({c % prime for c in ciphertexts}) == 64
        assert {gmpy2.legendre(c, prime) for c in ciphertexts[:60]} == {-1, 1}


@settings(max_examples=15)
@given(st.integers(0, 2**1023))
@example(2**1024 - 1)
def test_the_table_gives_plain_powers(key, exponent):
    [(low, log)] = power_table(key.p, key.roots[0]).powers([exponent])
    assert join(low, log, mpz(key.p)) == pow(mpz(key.roots[0]), key.p * exponent, key.p**2)


def test_the_root_generates_the_whole_group(monkeypatch):
    monkeypatch.setattr(keys, "_COFACTOR_BITS", 10)
    for _ in range(20):
        prime, root = keys.prime_with_root(15)
        assert prime >> 13 == 3
        powers = np.ones(1, np.int64)
        while len(powers) < prime:
            powers = np.append(powers, powers * pow(root, len(powers), prime) % prime)
        assert np.count_nonzero(np.bincount(powers)) == prime - 1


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


@pytest.fixture(scope="module")
def ciphertexts(key):
    return key.encrypt(range(60))


def bases_of(key, ciphertexts):
    data = key.public.ciphertexts_to_bytes(ciphertexts)
    return Bases.from_ciphertexts(key.public, data, len(ciphertexts))


def plain_product(key, ciphertexts, exponents):
    product, square = 1, key.public.square
    for ciphertext, exponent in zip(ciphertexts, exponents, strict=True):
        product = product * pow(ciphertext, exponent, square) % square
    return product


@settings(max_examples=25)
@given(st.data())
def test_multi_exponentiation_equals_plain_powers(key, ciphertexts, data):
    rows, size = data.draw(st.integers(1, 60)), 2 ** data.draw(st.integers(0, 60))
    exponents = data.draw(arrays(np.int64, (rows, 2), elements=st.integers(-size, size)))
    expected = [plain_product(key, ciphertexts[:rows], column) for column in exponents.T.tolist()]
    assert bases_of(key, ciphertexts[:rows]).dot(exponents) == expected


@settings(max_examples=25)
@given(arrays(np.int64, (3, 5), elements=st.integers(-2, 2) | st.integers(-(2**60), 2**60)))
@example(np.array([[0] * 5, [-1] * 5, [0, 9, -9, 0, 2**60]]))
def test_sparse_products_equal_plain_powers_and_skip_empty_rows(key, ciphertexts, weights):
    rows = enumerate(weights.tolist())
    expected = {at: plain_product(key, ciphertexts[:5], row) for at, row in rows if any(row)}
    assert bases_of(key, ciphertexts[:5]).sparse_dot(csr_array(weights)) == expected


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


@settings(max_examples=12)
@given(integers, integers, st.integers(-(2**64), 2**64))
def test_products_and_powers_of_ciphertexts_add_and_scale_plaintexts(key, first, second, factor):
    (a, b), square = key.encrypt([first, second]), key.public.square
    expected = (factor * first + second) % key.public.n
    assert key.decrypt(pow(a, factor, square) * b % square) == expected


@pytest.mark.parametrize(("prime", "root"), [(251, 6), (65537, 3), (2**61 - 1, 37)])
def test_a_batch_from_a_table_equals_plain_powers_for_any_length_of_prime(prime, root):
    exponents = [0, 1, prime - 2, *(random.Random(seed).randrange(prime) for seed in range(50))]
    found = [join(low, log, prime) for low, log in PowerTable(prime, root).powers(exponents)]
    assert found == [pow(root, prime * exponent, prime**2) for exponent in exponents]


@given(st.integers(2, 2**70), st.lists(st.integers(0, 2**140), max_size=6))
def test_split_units_join_again_and_multiply_by_adding_logs(m, values):
    units = [value % m**2 for value in values if math.gcd(value, m) == 1]
    lows, logs = split(units, m)
    assert all(0 <= part < m for part in lows + logs)
    assert [low * (1 + log * m) % m**2 for low, log in zip(lows, logs, strict=True)] == units
    assert join(math.prod(lows), sum(logs), m) == math.prod(units) % m**2
    with pytest.raises(ZeroDivisionError):
        split([*units, m, *units], m)


@given(st.lists(st.tuples(*[st.integers(-(2**40), 2**40)] * 2), max_size=16), st.integers(-99, 99))
def test_packed_signed_values_add_and_scale_slot_by_slot(pairs, factor):
    packing = Packing(2048, 100 * 2**40)
    first, second = (packing.pack([pair[at] for pair in pairs]) for at in (0, 1))
    lift = packing.pack([packing.bound] * packing.slots)
    found = [slot - packing.bound for slot in packing.unpack(factor * first + second + lift)]
    assert found == [factor * a + b for a, b in pairs] + [0] * (packing.slots - len(pairs))


def test_a_plaintext_one_bit_past_the_slots_is_refused():
    packing = Packing(2048, 1)
    full = 2 ** (packing.slots * packing.slot_bits) - 1
    assert packing.unpack(full) == [2**packing.slot_bits - 1] * packing.slots
    with pytest.raises(ProtocolError, match="overflows its slots"):
        packing.unpack(full + 1)


def test_a_sound_key_of_another_size_than_agreed_is_refused(key):
    with pytest.raises(ProtocolError, match="another size"):
        batches.offered_key(batches.PaillierKey(key.public.to_bytes()), 3072)
