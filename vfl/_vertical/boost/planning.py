"""Agree on the settings of boosted trees, within every party's privacy floors."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated

import msgspec

from vfl._base.arrays import Rows
from vfl._base.errors import InputError, PrivacyFloorError
from vfl._base.floors import Floors
from vfl._data.labels import MAX_CLASSES
from vfl._data.party import MAX_ROWS
from vfl._ml.losses import SQUARED
from vfl._ml.outputs import Outputs
from vfl._vertical.boost.bins import MAX_BINS, Binned, Sizes
from vfl._vertical.boost.booster import row_counts
from vfl._vertical.boost.parts import BoostSettings
from vfl._vertical.boost.trees import MAX_DEPTH
from vfl._vertical.job.column_labels import guest_labels, host_labels
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.leverage import check_label
from vfl._vertical.job.parties import Job
from vfl._vertical.job.preparation import MAX_FEATURES
from vfl._vertical.job.resuming import MAX_EPOCHS
from vfl._vertical.mpc.group import GUEST
from vfl_crypto.channel import Message, require
from vfl_crypto.paillier.keys import check_key_bits

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_ROWS)]
_Rounds = Annotated[int, msgspec.Meta(ge=1, le=MAX_EPOCHS)]


class BoostTerms(Message, tag="boost/terms/1"):
    """Guest to host."""

    outputs: Annotated[int, msgspec.Meta(ge=1, le=MAX_CLASSES)] = msgspec.field(name="problems")
    """A checkpoint's fingerprint covers the names of these fields."""
    rounds: _Rounds
    host_rounds: _Rounds
    """The most in which any one host takes part."""
    max_depth: Annotated[int, msgspec.Meta(ge=1, le=MAX_DEPTH)]
    max_bins: Annotated[int, msgspec.Meta(ge=2, le=MAX_BINS)]
    min_samples_leaf: _Count
    held_out: _Count
    sampled: _Count
    key_bits: int
    floors: Floors

    @classmethod
    def of(
        cls, settings: BoostSettings, floors: Floors, rows: int, outputs: int, hosts: int
    ) -> "BoostTerms":
        training, sampled = row_counts(settings, rows)
        shared = settings.n_estimators - settings.guest_trees
        return cls(
            outputs=outputs,
            rounds=settings.n_estimators,
            host_rounds=shared if settings.mixed_trees else -(-shared // (hosts + 1)),
            max_depth=settings.max_depth,
            max_bins=settings.max_bins,
            min_samples_leaf=settings.min_samples_leaf,
            held_out=rows - training,
            sampled=sampled,
            key_bits=settings.key_bits,
            floors=floors,
        )

    @property
    def leaf_rows(self) -> int:
        return max(self.min_samples_leaf, self.floors.rows_per_value)

    @property
    def host_sizes(self) -> Sizes:
        """Each tree's root gives two more equations in the rows of a bin, so bins must grow."""
        bin_rows = self.floors.against(2 * self.host_rounds * self.outputs).rows_per_value
        return Sizes(self.max_bins, bin_rows, self.leaf_rows, self.floors.rows_per_value)

    @property
    def guest_sizes(self) -> Sizes:
        return dataclasses.replace(self.host_sizes, bin_rows=self.floors.rows_per_value)


@dataclass(frozen=True, repr=False)
class BoostPlan:
    settings: BoostSettings
    terms: BoostTerms
    binned: Binned
    host_columns: list[list[str]]

    def parties(self, round_number: int) -> list[int]:
        """Those whose columns that round may split."""
        turn = round_number - self.settings.guest_trees
        everyone = list(range(1 + len(self.host_columns)))
        if turn < 0:
            return [GUEST]
        return everyone if self.settings.mixed_trees else [everyone[(turn + 1) % len(everyone)]]


def guest_plan(
    job: GuestJob, settings: BoostSettings, floors: Floors, rows: Rows, outputs: Outputs
) -> BoostPlan:
    hosts, name = job.channels, job.party.name
    terms = BoostTerms.of(settings, floors, len(rows), outputs.count, len(hosts))
    training = len(rows) - terms.held_out
    binned = _binned(job, rows, terms, terms.guest_sizes)
    if terms.held_out and outputs.loss is SQUARED:
        check_label(name, outputs.label, [outputs.targets[training:, 0]], floors)
    for host in hosts:
        host.send(terms)
    host_columns = [guest_labels(host) for host in hosts]
    widest = max(binned.width, *map(len, host_columns))
    rarer = outputs.subset(slice(training)).rarer
    floors.check_rarer(f"{name}: label {outputs.label!r}", rarer, outputs.rare_rows, widest)
    return BoostPlan(settings, terms, binned, host_columns)


def host_plan(job: HostJob, rows: Rows) -> tuple[BoostTerms, Binned]:
    guest, party, columns = job.guest, job.party, job.columns
    terms = guest.receive(BoostTerms)
    check_key_bits(terms.key_bits)
    job.check_floors(terms.floors)
    require(terms.held_out + terms.sampled <= len(rows), "terms for more rows than are shared")
    binned = _binned(job, rows, terms, terms.host_sizes)
    if not binned.width:
        message = (
            f"{party.name} has no column that fills two bins of {binned.sizes.bin_rows:,} shared "
            "rows. Use more rows, or fewer trees: the more trees, the more rows a host's bin needs."
        )
        raise InputError(message, for_peers=message)
    host_labels(guest, party, columns)
    return terms, binned


def _binned(job: Job, rows: Rows, terms: BoostTerms, sizes: Sizes) -> Binned:
    """A party's own columns, if the job's shape meets the floors."""
    name, columns, fewest = job.party.name, job.columns, terms.floors.min_rows
    if terms.sampled < fewest:
        message = (
            f"Each tree would be grown on {terms.sampled:,} rows, and the privacy floor is "
            f"{fewest:,} (min_rows). Use more rows, raise subsample, or lower "
            "validation_fraction."
        )
        raise PrivacyFloorError(message, for_peers=message)
    if 0 < terms.held_out < fewest:
        message = (
            f"Early stopping would sum its loss over {terms.held_out:,} held-out rows, and the "
            f"privacy floor is {fewest:,} (min_rows). Raise validation_fraction."
        )
        raise PrivacyFloorError(message, for_peers=message)
    if terms.sampled < 2 * terms.leaf_rows:
        message = (
            f"No tree could split {terms.sampled:,} rows into leaves of {terms.leaf_rows:,}. "
            "Use more rows, or lower min_samples_leaf."
        )
        raise InputError(message, for_peers=message)
    if len(columns) > MAX_FEATURES:
        message = f"{name} has {len(columns):,} columns. Select at most {MAX_FEATURES:,} of them."
        raise InputError(message, for_peers=message)
    binned = Binned(columns, rows[: len(rows) - terms.held_out], sizes)
    terms.floors.check_columns(name, terms.sampled, binned.width)
    binned.warn(name)
    return binned
