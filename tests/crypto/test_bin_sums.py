import numpy as np
import pytest

from tests.support import run_roles
from vfl_crypto import bin_sums, shares
from vfl_crypto.errors import EncodingError
from vfl_crypto.paillier.batches import PaillierKey
from vfl_crypto.workers import Workers


@pytest.mark.parametrize(("width", "bins"), [(1, 45), (3, 7)])
def test_shares_add_up_to_the_plain_sums_of_the_chosen_rows(monkeypatch, width, bins):
    monkeypatch.setattr(bin_sums, "_ROWS_PER_MESSAGE", 7)
    monkeypatch.setattr(bin_sums, "_ROWS_PER_TASK", 12)
    generator = np.random.default_rng(width)
    values = generator.integers(-(2**50), 2**50, (60, width))
    rows, layout = generator.permutation(60)[:30], bin_sums.Layout(2048, width, 60 * 2**50)
    codes = generator.integers(0, bins - 1, (len(rows), 2))  # The last bin is empty.

    def holder(channels, workers):
        own = bin_sums.Holder(layout, workers)
        for message in [own.offer, *own.encrypt(values)]:
            channels[0].send(message)
        return own.share(channels[0].receive(bin_sums.MaskedBinSums), bins)

    def evaluator(channel, workers):
        own = bin_sums.Evaluator(layout, channel.receive(PaillierKey), workers)
        own.receive(channel, len(values))
        masked, share = own.sum(rows, codes, bins)
        channel.send(masked)
        return share

    expected = np.zeros((bins, width), np.int64)
    np.add.at(expected, codes, values[rows, None])
    assert (shares.signed(shares.add(*run_roles(holder, evaluator))) == expected).all()


def test_sums_that_could_overflow_are_refused():
    with pytest.raises(EncodingError, match="do not fit"):
        bin_sums.Layout(2048, 1, shares.MODULUS)
    with pytest.raises(EncodingError, match="do not fit"):
        bin_sums.Layout(2048, 21, 1)
    holder = bin_sums.Holder(bin_sums.Layout(2048, 1, 5), Workers())
    with pytest.raises(EncodingError, match="agreed size"):
        list(holder.encrypt(np.array([[3], [-3]])))
