"""`vfl.load`."""

import os
from pathlib import Path
from typing import Any

from vfl._base.errors import InputError
from vfl._base.output_folders import GUEST_FILE, MODEL_FILE, is_model_file
from vfl._base.storage import read_document
from vfl._horizontal.tabular.estimators import HomoEstimator
from vfl._horizontal.tabular.stored import HomoModel
from vfl._vertical.families import estimator_for, guest_parts, host_parts, read_host_part
from vfl._vertical.job.parts import BaseGuestPart, BaseHostPart, host_file


def load(path: str | os.PathLike[str]) -> Any:
    """Read a folder that `save` wrote, or the file in which a host keeps a model it can use.

    Nothing in either is executed or unpickled.
    """
    path = Path(path)
    if (path / MODEL_FILE).is_file() and not is_model_file(path / GUEST_FILE):
        path /= MODEL_FILE
    if not path.is_file():
        guest = read_document(path / GUEST_FILE, guest_parts(), "vfl/guest-part")
        model = estimator_for(guest)._unfitted(guest)
        model._adopt(guest, _local_parts(path, guest))
        return model
    single = read_document(path, [*guest_parts(), *host_parts(), HomoModel], "vfl model")
    if isinstance(single, HomoModel):
        return HomoEstimator._of(single)
    if (alone := estimator_for(single)._of_one_part(single)) is None:
        raise InputError(f"{path} is one part of a model. Give the folder that `save` wrote.")
    return alone


def _local_parts(folder: Path, guest: BaseGuestPart) -> dict[str, BaseHostPart]:
    hosts = {}
    for number, host in enumerate(guest.hosts, 1):
        if host.remote:
            continue
        path = folder / host_file(number)
        hosts[host.name] = part = read_host_part(path)
        if (part.run, part.party) != (guest.run, host.name):
            raise InputError(
                f"{path} is {part.party}'s part of run {part.run}, but {GUEST_FILE} needs "
                f"{host.name}'s part of run {guest.run}. Parts of different runs do not fit."
            )
        if not guest.fits(part):
            raise InputError(f"{path} is damaged: its weights do not fit the guest's.")
    return hosts
