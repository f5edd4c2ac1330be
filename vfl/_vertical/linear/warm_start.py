"""A subsample warm start: a long table's first steps use one fixed sample of its rows.

The cross-products gave the exact gradient at the start, so the sample supplies only how it changes
from there. That change involves no label, except through class weights. The sample follows from the
ids, and every party must find that it and the other rows each clear the floors.
"""

import copy
from dataclasses import replace

import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._base.errors import PrivacyFloorError
from vfl._base.floors import COMFORTABLE_LEVERAGE, COMFORTABLE_RARER_PER_COLUMN
from vfl._ml.bfgs import Search
from vfl._ml.outputs import Outputs
from vfl._vertical.job.leverage import greatest_leverage
from vfl._vertical.linear.acceleration import Accelerator
from vfl._vertical.linear.collinearity import Collinearity
from vfl._vertical.linear.column_exchange import Side, guest_exchange, host_exchange
from vfl._vertical.linear.gradient import Step, guest_gradient, host_gradient
from vfl._vertical.linear.planning import SAMPLE_PASSES, Agreement
from vfl._vertical.linear.whitening import Block
from vfl._vertical.mpc.group import Group, Vote
from vfl_crypto.channel import Message, require
from vfl_crypto.workers import Tick, no_tick

_SHRINK = 2.0
_MOST_RMS = 1.4
"""Of a column or a weight in the sample. With the columns shrunk, no sum can then overflow."""
_DAMPING = 0.03
"""The share of the start's curvature that stays, so that the sample's loss has a minimum."""


class SampleFits(Vote, tag="sample/fits/2"):
    """Host to guest, for its own columns, and then guest to host, for everyone's."""


class SampleOver(Message, tag="sample/over/1"):
    """Guest to host."""


def guest_warm_start(
    group: Group,
    whole: Side,
    plan: Agreement,
    outputs: Outputs,
    searches: list[Search],
    accelerators: list[Accelerator],
    collinearity: Collinearity,
    sample: Rows,
    tick: Tick,
) -> list[Search]:
    """Return each search as it stands after its steps on the sample, or none of them."""
    hosts = group.peers
    if not group.unanimous(SampleFits(_guest_fits(plan, whole.block, outputs, sample))):
        return []
    block, scales = whole.block.sample(sample, _SHRINK), plan.scales(len(sample))
    side = guest_exchange(hosts, block, plan, scales, whole.workers, no_tick)
    null = outputs.null_model()
    part = replace(outputs, targets=null.predictions).subset(sample)
    warmed = list(map(copy.copy, searches))
    for output, (start, search) in enumerate(zip(searches, warmed, strict=True)):
        hessian = plan.rows * null.curvatures[output] * accelerators[output].correlations
        while search.passes < SAMPLE_PASSES and search.decrement > search.tolerance:
            weights, gradient = search.proposal(), None
            blocks = plan.by_party(_SHRINK * weights)
            bound = collinearity.score_bound(weights, certain=False)
            if sums := guest_gradient(group, side, plan.terms, part, output, blocks, bound):
                change = sums[0] * _SHRINK * plan.rows / len(sample)
                steady = hessian @ (weights - start.weights)
                gradient = start.gradient + (1 - _DAMPING) * change + _DAMPING * steady
            search.update(gradient)
            accelerators[output].estimate_hessian(search)
            tick((output + search.passes / SAMPLE_PASSES) / outputs.count)
    for host in hosts:
        host.send(SampleOver())
    return warmed


def host_warm_start(group: Group, whole: Side, plan: Agreement, sample: Rows) -> None:
    [guest] = group.peers
    if not group.unanimous(SampleFits(_host_fits(plan, whole.block, sample))):
        return
    block, scales = whole.block.sample(sample, _SHRINK), plan.scales(len(sample))
    side = host_exchange(guest, group.party - 1, block, plan, scales, whole.workers)
    passes_left = SAMPLE_PASSES * plan.terms.outputs
    while isinstance(step := guest.receive(Step, SampleOver), Step):
        passes_left -= 1
        require(passes_left >= 0, "more steps than were agreed")
        host_gradient(group, side, plan.terms, step)


def _guest_fits(plan: Agreement, block: Block, outputs: Outputs, sample: Rows) -> bool:
    each = max(COMFORTABLE_RARER_PER_COLUMN, plan.terms.floors.rarer_per_column)
    return (
        all(outputs.subset(rows).rarer >= each * plan.widest for rows in _both_parts(plan, sample))
        and _rms(outputs.weights[sample]) <= _MOST_RMS
        and _columns_fit(plan, block, outputs.weights, sample, plan.terms.floors.rows_per_value)
    )


def _host_fits(plan: Agreement, block: Block, sample: Rows) -> bool:
    terms, floors = plan.terms, plan.terms.floors
    try:
        for rows in _both_parts(plan, sample):
            shape = plan.guest_width, SAMPLE_PASSES, terms.outputs
            floors.check_sparse_host("", plan.features.unusual_cells(rows), *shape)
    except PrivacyFloorError:
        return False
    sums = max(terms.vectors(terms.guest_columns), SAMPLE_PASSES * terms.outputs)
    fewest = floors.against(sums).rows_per_value
    return _columns_fit(plan, block, np.ones((plan.rows, 1)), sample, fewest)


def _columns_fit(plan: Agreement, block: Block, also: Matrix, sample: Rows, fewest: int) -> bool:
    features, most = plan.features, min(COMFORTABLE_LEVERAGE, plan.terms.floors.max_leverage)
    return _rms(block.matrix[sample]) <= _MOST_RMS and all(
        np.all(np.array(features.unusual_counts(rows))[features.varies] >= fewest)
        and greatest_leverage(np.hstack([block.matrix[rows], also[rows]]))[1].sum() <= most
        for rows in _both_parts(plan, sample)
    )


def _both_parts(plan: Agreement, sample: Rows) -> tuple[Rows, Rows]:
    """A full pass less a sample's is a sum over the other rows."""
    return sample, np.delete(np.arange(plan.rows), sample)


def _rms(matrix: Matrix) -> float:
    return float(np.sqrt(np.square(matrix).mean(axis=0).max()))
