"""What a party can read of a masked value is uniform, and no mask or key serves twice."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from vfl._audit import samples
from vfl._audit.claims import FALSE_ALARM, claim, counted, expect, expect_plausible
from vfl._audit.decrypting import masked_slots
from vfl._audit.horizontal_sums import sums_of
from vfl._audit.replays.labels import AT_THE_FLOORS
from vfl._audit.runs import Evidence, Run
from vfl._audit.secrets import key_traces
from vfl._audit.tables import GUEST, LEAD
from vfl._audit.uniformity import Slots
from vfl._base.leakage import Form
from vfl._vertical.fm.gradients import PaddedGradients, PaddedShare
from vfl._vertical.linear.final_weights import FinalWeights
from vfl._vertical.linear.whitening import Block
from vfl_crypto import shares
from vfl_crypto.paillier import batches
from vfl_crypto.shares import MODULUS
from vfl_crypto.sums import shamir

_MASKED = samples.with_form(Form.MASKED_PAILLIER, Form.MASKED_BFV, Form.SHARE, Form.MASKED_VECTOR)
_SPARE_BITS = 40
_COMPARED_MESSAGES, _COMPARED_SLOTS = 48, 256


@claim(
    "Every slot that a party can decrypt or read, spare ones too, is tested for uniformity, and a "
    f"Paillier mask is {_SPARE_BITS} bits wider than its sum",
    _MASKED,
)
def every_masked_slot_is_uniform(evidence: Evidence) -> str:
    found = masked_slots(evidence.run)
    for slots in found:
        expect_plausible(slots.p_value(), f"{slots.place} is not uniform")
    for call in evidence.run.calls[batches, "decrypt_slots"]:
        packing = call.arguments[1]
        spare = packing.slot_bits - 1 - max(2 * packing.bound, MODULUS).bit_length()
        expect(spare >= _SPARE_BITS, f"a Paillier mask has {spare} spare bits")
    return counted(sum(slots.values.size for slots in found), "slots")


@claim(
    "No masked value repeats, and the difference of any two masked messages is uniform too",
    _MASKED,
)
def masks_are_never_reused(evidence: Evidence) -> str:
    return _expect_unrelated([*masked_slots(evidence.run), *_padded_vectors(evidence.run)])


@claim(
    "Each party adds its own share to the padded one that it gets. The sum is uniform and "
    "unrelated to any other, over enough epochs to use up the precomputed pads",
    [samples.FM, samples.FM_HOSTS, samples.FM_BFV, AT_THE_FLOORS],
)
def pads_hide_each_vector_from_every_party(evidence: Evidence) -> str:
    groups: dict[tuple[str, int], list[shares.Integers]] = defaultdict(list)
    for call in evidence.run.calls[PaddedGradients, "_learn"]:
        vectors = shares.add(*call.arguments[2:])
        groups[call.party or GUEST, len(vectors)].extend(vectors.T)
    found = [
        Slots(f"{party}'s padded vectors", np.array(vectors), MODULUS)
        for (party, _), vectors in groups.items()
    ]
    for slots in found:
        expect_plausible(slots.p_value(), f"{slots.place} are not uniform")
    return _expect_unrelated(found)


@claim(
    "No two self masks have the same secret, and one share short of the threshold gives another",
    [samples.SECURE],
)
def self_masks_are_fresh_and_need_enough_shares(evidence: Evidence) -> str:
    found = []
    for summed in sums_of(evidence.run):
        threshold = summed.task.threshold
        for held in summed.self_shares:
            found.append(secret := shamir.combine(held, threshold))
            expect(shamir.combine(held, threshold - 1) != secret, "too few shares give a secret")
    expect(len(set(found)) == len(found), "two self masks have the same secret")
    return counted(len(found), "secrets")


@claim(
    "A job runs twice on the same data and seeds. No key, blinded id, mask or rotation recurs",
    samples.RUN_TWICE,
)
def every_run_has_fresh_secrets(evidence: Evidence) -> str:
    runs = evidence.run, evidence.rerun
    for form, piece in [(Form.KEY, None), (Form.BLINDED, 16)]:
        first, second = (set(_pieces(run, form, piece)) for run in runs)
        expect(first.isdisjoint(second), f"two runs have the same {form.value}")
    # A BFV public key has randomness of its own, and so differs even if its secret does not.
    ours, again = map(key_traces, runs)
    kept = {ours[trace] for trace in ours.keys() & again.keys()}
    expect(not kept, f"two runs share {' and '.join(sorted(kept))}")
    for block in evidence.run.owners((Block, "__init__")):
        mix = block.features.axes.T @ block._transform[:, block.width - block.features.width :]
        expect((np.abs(mix) > FALSE_ALARM / 100).all(), "a rotation leaves some columns unmixed")
    weights = [
        np.frombuffer(read.fields["weights"])
        for run in runs
        for read in run.made(Form.CLEAR)
        if read.tag == FinalWeights.tag()
    ]
    for one, other in itertools.combinations(weights, 2):
        expect(not np.allclose(one, other, 1e-6, 0), "a host's coordinates are the same twice")
    return _expect_unrelated([slots for run in runs for slots in masked_slots(run)])


def _expect_unrelated(found: list[Slots]) -> str:
    """Two values under one mask differ by the difference of what they hide, which is small."""
    alike, pairs = defaultdict(list), 0
    for slots in found:
        alike[slots.place, slots.modulus, slots.values.shape[1]].append(slots.values)
    for (place, modulus, _), parts in alike.items():
        values = np.vstack(parts)
        repeats = values.size - len(set(values.ravel().tolist()))
        # Among a million uniform values, one repeat can happen.
        expect(repeats <= (values.size > 10_000), f"{repeats:,} values of {place} repeat")
        some = values[:_COMPARED_MESSAGES, :_COMPARED_SLOTS].astype(object)
        for one, other in itertools.combinations(some, 2):
            difference = (one - other) % modulus
            nearest = np.minimum(difference, modulus - difference).max() / (modulus / 2)
            expect(nearest ** len(one) > FALSE_ALARM / 1000, f"two of {place} have the same mask")
            pairs += 1
    return f"{counted(sum(slots.values.size for slots in found), 'values')}, {pairs:,} pairs"


def _padded_vectors(run: Run) -> Iterator[Slots]:
    """A share is uniform with or without its pad. Only the two shares' sum shows a pad's reuse."""
    for view in run.views:
        both: list[list[np.ndarray]] = [[], []]
        for read in view.reads if view.party == GUEST else ():
            if read.tag == PaddedShare.tag() and read.crossing.peer == LEAD:
                both[read.crossing.received].append(np.frombuffer(read.fields["share"], "<i8"))
        if both[0]:
            yield Slots("the padded vectors", np.sum(both, axis=0) % MODULUS, MODULUS)


def _pieces(run: Run, form: Form, size: int | None) -> Iterator[bytes]:
    for read in run.made(form):
        for value in filter(None, read.fields.values()):
            step = size or len(value)
            yield from (value[at : at + step] for at in range(0, len(value), step))
