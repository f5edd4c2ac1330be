"""Every party runs one function on a `Group`, and the guest's result is compared with numpy's."""

import numpy as np
import pytest
from scipy.special import expit

from tests.support import run_roles
from vfl._vertical.mpc import summed_losses
from vfl._vertical.mpc.group import Group, InputShare, Shared, Vote
from vfl._vertical.mpc.interpolation import Interpolation, coarse_span
from vfl._vertical.mpc.sigmoid import EXACT_ERROR, WAVE, SineSeries, SlopeSeries
from vfl_crypto import shares
from vfl_crypto.channel import Channel
from vfl_crypto.errors import EncodingError, ProtocolError
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Share

ROWS = 60
SCALE = FixedPoint(20, 4)
with_each_number_of_hosts = pytest.mark.parametrize("hosts", [1, 2, 3])


class Opened(Share, tag="test/opened/1"):
    pass


class Ready(Vote, tag="test/ready/1"):
    pass


def inputs(hosts, *shape):
    """An array for each party, the guest's first."""
    return np.random.default_rng(hosts).uniform(-2, 2, (1 + hosts, ROWS, *shape))


def run(program, values):
    hosts = len(values) - 1

    def host(position):
        return lambda guest, workers: program(
            Group.at_host(guest, position, hosts, workers), values[1 + position]
        )

    def guest(channels, workers):
        return program(Group.at_guest(channels, workers), values[0])

    return run_roles(guest, *map(host, range(hosts)))


@pytest.fixture
def sent(monkeypatch):
    messages, send = [], Channel.send
    monkeypatch.setattr(
        Channel, "send", lambda self, message: (messages.append(message), send(self, message))
    )
    return messages


@with_each_number_of_hosts
def test_a_sum_opens_to_the_guest_alone_and_needs_no_bfv_key(hosts, sent):
    values = inputs(hosts, 2, 3)
    found, *at_hosts = run(
        lambda group, own: group.reveal(group.sum(own, SCALE), 8, Opened), values
    )
    assert np.abs(found - values.sum(axis=0)).max() <= (1 + hosts) * 2.0**-21
    assert np.isnan(at_hosts).all()
    assert not [message for message in sent if message.tag().startswith("bfv/")]


@pytest.mark.parametrize("hosts", [2, 3])
def test_each_input_of_another_host_crosses_under_a_fresh_pad(hosts, sent):
    run(lambda group, own: [group.sum(own, SCALE) for _ in range(2)], 0 * inputs(hosts, 2))
    seen = [shares.from_bytes(each.share, ROWS) for each in sent if isinstance(each, InputShare)]
    assert len(set(np.ravel(seen))) == (hosts - 1) * 2 * 2 * ROWS
    assert 0.4 < np.mean(seen) / shares.MODULUS < 0.6


@with_each_number_of_hosts
def test_products_norms_and_truncation(hosts):
    def program(group, own):
        total = group.sum(own, SCALE)
        products = group.truncate(group.multiply(total[:, :1], total), 12)
        norms = group.squared_norms(total - group.from_guest(own, SCALE)).halved()
        results = products, norms, total.sum(axis=0), group.product(own[:, 0], SCALE)
        return [group.reveal(result, 500, Opened) for result in results]

    values = inputs(hosts, 3)
    (products, norms, sums, product), *_ = run(program, values)
    total = values.sum(axis=0)
    assert np.abs(products - total[:, :1] * total).max() < 2 * 2.0**-12 + 1e-4
    assert np.abs(norms - np.square(values[1:].sum(axis=0)).sum(axis=1) / 2).max() < 1e-4
    assert np.abs(sums - total.sum(axis=0)).max() < 1e-4
    assert np.abs(product - values[..., 0].prod(axis=0)).max() < 1e-4


@with_each_number_of_hosts
def test_series_of_plain_terms_and_of_shared_scores(hosts):
    weights = np.linspace(0, 3, ROWS)

    def program(group, own):
        own_weights = weights if group.is_guest else 1
        results = (
            group.series(own[:, 0], SineSeries(8), WAVE, WAVE, own_weights),
            group.series(group.sum(own, SCALE), SineSeries(8), WAVE, WAVE),
            group.series(own, SlopeSeries(8), WAVE, WAVE),
        )
        return [group.reveal(result, 4, Opened) for result in results]

    values = inputs(hosts, 2)
    (weighted, sigmoids, slopes), *_ = run(program, values)
    expected = expit(values.sum(axis=0))
    assert np.abs(weighted - weights * expected[:, 0]).max() < 3 * EXACT_ERROR
    assert np.abs(sigmoids - expected).max() < EXACT_ERROR
    assert np.abs(slopes - 4 * expected * (1 - expected)).max() < 1e-5


def test_interpolation_between_the_guest_and_one_host():
    values = inputs(1)
    series = Interpolation.within(EXACT_ERROR, *map(coarse_span, values))
    found, _ = run(
        lambda group, own: group.reveal(group.series(own, series, WAVE, WAVE), 2, Opened), values
    )
    assert np.abs(found - expit(values.sum(axis=0))).max() < EXACT_ERROR


@with_each_number_of_hosts
def test_mean_losses(hosts):
    targets = np.random.default_rng(0).integers(0, 2, (ROWS, 2))

    def program(group, own):
        scores, own_targets = group.sum(own, SCALE), targets if group.is_guest else 0.0
        residuals = scores - group.from_guest(own_targets, SCALE)
        return (
            summed_losses.log_loss(group, scores, 8, own_targets, Opened),
            summed_losses.squared_error(group, residuals, 81, Opened),
        )

    values = inputs(hosts, 2)
    (log_loss, squared_error), *_ = run(program, values)
    scores = values.sum(axis=0)
    assert log_loss == pytest.approx((np.logaddexp(0, scores) - targets * scores).mean(), abs=1e-3)
    assert squared_error == pytest.approx(np.square(scores - targets).mean(), abs=1e-3)


@with_each_number_of_hosts
def test_any_party_can_refuse(hosts):
    votes = np.vstack([np.eye(1 + hosts) == 0, np.ones(1 + hosts, bool)]).T.tolist()
    found = run(lambda group, own: [group.unanimous(Ready(vote)) for vote in own], votes)
    assert list(found) == [[False] * (1 + hosts) + [True]] * (1 + hosts)


def test_a_host_that_refuses_cannot_be_overruled():
    def program(group, _):
        if group.is_guest:
            group.agree(Ready(yes=True), lambda votes: votes[0], Ready)
            return group.peers[0].receive(Ready)
        return group.unanimous(Ready(yes=False))

    with pytest.raises(ProtocolError, match="after this party had refused"):
        run(program, inputs(1))


def test_a_value_beyond_its_limit_is_not_read():
    with pytest.raises(EncodingError, match="may have wrapped"):
        run(lambda group, own: group.reveal(group.sum(own, SCALE), 1, Opened), inputs(1))


def test_shared_values_keep_their_scales_apart_and_their_contents_out_of_repr():
    value = Shared(np.array([123_456]), 20)
    assert repr(value) == "<Shared (1,), 20 binary places>"
    with pytest.raises(EncodingError, match="20 and 21 binary places"):
        value + value.halved()
