"""The stored form of a model: one part for each party."""

import warnings
from pathlib import Path
from typing import Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from vfl._columns import Cells, as_numbers, as_text
from vfl._errors import DataWarning, InputError
from vfl._party import Party
from vfl._storage import Array, Document, write_files
from vfl._vertical.encoding import (
    Categories,
    Encoder,
    Matrix,
    Unused,
    change_since_training,
    encode,
)
from vfl._vertical.labels import ClassWeight
from vfl._vertical.whitening import Block

Label = bool | int | float | str
GUEST_FILE = "guest.json"


class LinearPart(msgspec.Struct, forbid_unknown_fields=True):
    """One party's term of the score: its encoded columns, less `center`, times `coefficients`."""

    encoders: list[Encoder]
    center: Array
    coefficients: Array

    def __post_init__(self) -> None:
        count = len(self.features())
        if not count:  # An empty list has lost its second dimension.
            self.coefficients = self.coefficients.reshape(0, 1)
        if self.center.shape != (count,) or self.coefficients.shape[:-1] != (count,):
            raise ValueError("weights do not fit the columns")

    def __repr__(self) -> str:
        return "<LinearPart>"

    @classmethod
    def of(cls, block: Block, weights: Matrix) -> Self:
        return cls(block.features.encoders, block.features.center, block.coefficients(weights))

    def features(self) -> list[str]:
        return [name for encoder in self.encoders for name in encoder.features()]

    def intercept_share(self) -> Matrix:
        return np.asarray(-self.center @ self.coefficients)

    def read(self, party: Party) -> dict[str, Cells]:
        used = [encoder for encoder in self.encoders if not isinstance(encoder, Unused)]
        frame = party._require([encoder.name for encoder in used], "by the model")
        columns = {}
        for encoder in used:
            read = as_text if isinstance(encoder, Categories) else as_numbers
            columns[encoder.name] = cells = read(party, encoder.name, frame[encoder.name])
            if change := change_since_training(encoder, cells):
                text = f"{party.name}: column {encoder.name!r} {change}"
                warnings.warn(text, DataWarning, stacklevel=2)
        return columns

    def scores(self, columns: dict[str, Cells], rows: NDArray[np.intp]) -> Matrix:
        chosen = {name: cells[rows] for name, cells in columns.items()}
        centred = encode(self.encoders, chosen, len(rows)) - self.center
        # BLAS rounds a row differently by its position, and rows come in a random order.
        return np.asarray(np.einsum("rf,fp->rp", centred, self.coefficients))


class HostPart(Document, tag="vfl/host-part"):
    run: str
    party: str
    guest: str
    id_columns: list[str]
    linear: LinearPart


class HostEntry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    remote: bool
    intercept_share: Array


class LogisticSettings(
    msgspec.Struct, forbid_unknown_fields=True, tag="logistic", tag_field="kind"
):
    C: float | None
    """None stands for infinity, which JSON lacks."""
    class_weight: Literal["balanced"] | list[tuple[Label, float]] | None
    sigmoid: Literal["exact", "taylor"]
    key_bits: int
    max_iter: int
    random_state: int | None

    def given_class_weight(self) -> ClassWeight:
        """As the estimator takes it. JSON's keys are text, so a dict is stored as pairs."""
        stored = self.class_weight
        return dict(stored) if isinstance(stored, list) else stored


class GuestPart(Document, tag="vfl/guest-part"):
    run: str
    party: str
    id_columns: list[str]
    label: str
    classes: list[Label]
    settings: LogisticSettings
    linear: LinearPart
    intercept: Array
    """The score where every party's features are at their centres."""
    hosts: list[HostEntry]
    passes: list[int]
    disclosures: dict[str, list[str]]

    def __post_init__(self) -> None:
        problems = 1 if len(self.classes) == 2 else len(self.classes)
        shapes = {self.intercept.shape, *(host.intercept_share.shape for host in self.hosts)}
        if self.linear.features():
            shapes.add(self.linear.coefficients.shape[1:])
        if not self.hosts or len(self.classes) < 2 or shapes != {(problems,)}:
            raise ValueError("weights do not fit the classes")


def write_parts(folder: Path, guest: GuestPart, hosts: dict[str, HostPart]) -> None:
    files = {
        _host_file(folder, number): hosts[host.name].to_json()
        for number, host in enumerate(guest.hosts, 1)
        if not host.remote
    }
    write_files({**files, folder / GUEST_FILE: guest.to_json()})


def read_parts(folder: Path) -> tuple[GuestPart, dict[str, HostPart]]:
    guest = GuestPart.read(folder / GUEST_FILE)
    hosts = {}
    for number, host in enumerate(guest.hosts, 1):
        if host.remote:
            continue
        path = _host_file(folder, number)
        hosts[host.name] = part = HostPart.read(path)
        if (part.run, part.party) != (guest.run, host.name):
            raise InputError(
                f"{path} is {part.party}'s part of run {part.run}, but {GUEST_FILE} needs "
                f"{host.name}'s part of run {guest.run}. Parts of different runs do not fit."
            )
        if part.linear.coefficients.shape[1:] != guest.intercept.shape:
            raise InputError(f"{path} is damaged: its weights do not fit the model's classes.")
    return guest, hosts


def _host_file(folder: Path, number: int) -> Path:
    return folder / f"host-{number}.json"
