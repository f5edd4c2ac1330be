"""Tells the guest what a long job will take, before it does the work.

The number of passes and the length of the sigmoid are not known yet, so typical ones stand in.
"""

import itertools
import math

from vfl._base.progress import Progress
from vfl._vertical.boost.planning import BoostPlan
from vfl._vertical.fm.gradients import pads_layout
from vfl._vertical.fm.planning import FmAgreement
from vfl._vertical.job import costs
from vfl._vertical.job.costs import Cost
from vfl._vertical.linear.planning import SAMPLE_PASSES, Agreement
from vfl_crypto import lattice_pads
from vfl_crypto.workers import Workers

_LONG_IF_VERBOSE, _LONG = 20, 300
"""Seconds of CPU."""
_PASSES, _PASSES_AFTER_A_SAMPLE = 10, 5
_ONE_HOST_TERMS, _SERIES_TERMS, _POISSON_TERMS = 10, 36, 3
_SHARE_BITS = 44
_SECONDS_A_CELL, _BYTES_A_CELL, _BYTES_AN_ID = 2e-6, 80, 350
_BYTES_AT_REST, _BYTES_A_WORKER = 450e6, 150e6
_MOST_VALUES_A_ROW = 40
"""A machine's table with more sums than this in a batch is taken to be sparse."""


def announce(
    step: str, cost: Cost, rows: int, columns: int, workers: Workers, progress: Progress
) -> None:
    """`columns` are those of the widest party."""
    if cost.seconds < (_LONG_IF_VERBOSE if progress.shown else _LONG):
        return
    wall = cost.seconds * costs.slowness() / workers.count
    memory = _BYTES_AT_REST + rows * (_BYTES_AN_ID + columns * _BYTES_A_CELL)
    memory += _BYTES_A_WORKER * workers.count * (workers.count > 1)
    progress.say(
        f"{step} should take about {_duration(wall)} on {workers.count} core(s), besides the time "
        f"to send {_size(cost.traffic)}, and about {_size(memory)} of memory a party."
    )


def alignment(guest_ids: int, host_ids: list[int]) -> Cost:
    a_host_id = Cost(1e-5, 80) if len(host_ids) == 1 else Cost(2e-5, 900)
    return sum(host_ids) * a_host_id + guest_ids * len(host_ids) * Cost(5e-6, 40)


def linear(plan: Agreement) -> Cost:
    terms, scales = plan.terms, plan.scales()
    hosts = list(map(scales.layout, plan.host_widths))
    vectors, bits = terms.vectors(plan.guest_width), scales.feature.bits + 5
    cost = Cost(_SECONDS_A_CELL * plan.rows * (plan.guest_width + sum(plan.host_widths)))
    for layout, earlier in zip(hosts, [0, *itertools.accumulate(plan.host_widths)], strict=False):
        cost += costs.encrypting(layout) + costs.multiplying(layout, vectors + earlier, bits)
    if terms.weighted:
        layout, pairs = scales.weights_layout(terms.problems), math.comb(hosts[0].columns + 1, 2)
        cost += costs.encrypting(layout) + costs.multiplying(layout, pairs, 2 * bits)
    if not terms.iterative:
        return cost

    guest = scales.layout(plan.guest_width + 1)
    length = _SERIES_TERMS if hosts[1:] else _ONE_HOST_TERMS
    a_pass = costs.row_product(plan.rows, _POISSON_TERMS if terms.loss == "poisson" else length)
    for layout in [guest, *hosts, *hosts[1:]]:
        a_pass += costs.multiplying(layout, 1, _SHARE_BITS)
    passes = min(plan.max_passes, _PASSES_AFTER_A_SAMPLE if plan.sample_rows else _PASSES)
    on_the_sample = SAMPLE_PASSES * plan.sample_rows / plan.rows
    return cost + costs.encrypting(guest) + terms.problems * (passes + on_the_sample) * a_pass


def machine(plan: FmAgreement) -> Cost:
    """Without its linear start, which has a forecast of its own."""
    terms, batches = plan.terms, len(plan.batches)
    scores = terms.problems * math.ceil(plan.rows / batches)
    a_step = costs.row_product(scores, terms.n_factors) + costs.row_product(scores, 1)
    a_step += costs.row_product(scores * terms.n_factors, 2)
    a_step += (terms.loss == "logistic") * costs.row_product(scores, _SERIES_TERMS)
    padded = Cost(traffic=8 * plan.rows * terms.vectors * len(plan.shapes))

    layout, owners = pads_layout(plan), [*plan.shapes, *plan.shapes[2:]]
    if isinstance(layout, lattice_pads.Layout):
        pads, a_stock = layout.pads, Cost()
        places = [owner.places(batches) for owner in owners]
        for product in layout.products:
            a_stock += 2 * costs.encrypting(product.layout)
            for each in places:
                a_stock += costs.multiplying(product.layout, len(product.sums(each)), 0)
    else:
        values = plan.rows * sum(min(owner.sums / batches, _MOST_VALUES_A_ROW) for owner in owners)
        pads, sums = layout.packing.slots, sum(owner.sums for owner in owners)
        a_stock = costs.paillier(terms.key_bits, 2 * plan.rows, 4 * values, sums)
    stocks = math.ceil(plan.epochs * terms.vectors / pads)
    return plan.epochs * (batches * a_step + padded) + stocks * a_stock


def boosting(plan: BoostPlan) -> Cost:
    terms, columns = plan.terms, sum(map(len, plan.host_columns))
    additions = terms.sampled * columns * (terms.max_depth + 1)
    results = 2**terms.max_depth * columns * terms.max_bins / 12
    a_tree = costs.paillier(terms.key_bits, terms.sampled, additions, results)
    rounds = sum(plan.parties(number) != [0] for number in range(terms.rounds))
    return rounds * terms.problems * a_tree


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"


def _size(count: float) -> str:
    return f"{count / 1e6:.0f} MB" if count < 1e9 else f"{count / 1e9:.1f} GB"
