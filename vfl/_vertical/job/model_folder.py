"""A saved model: a folder with one file for each party that was in the guest's process."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from vfl._base.errors import InputError
from vfl._base.output_folders import GUEST_FILE
from vfl._base.storage import read_document
from vfl._session.remote import RemoteParty
from vfl._vertical.boost.parts import BoostGuestPart, BoostHostPart
from vfl._vertical.fm.parts import FmGuestPart, FmHostPart
from vfl._vertical.job.parts import BaseGuestPart, BaseHostPart, GuestPart, HostPart
from vfl._vertical.scorecard.parts import (
    CardGuestPart,
    CardHostPart,
    ScreenGuestPart,
    ScreenHostPart,
)
from vfl._vertical.svd.parts import SvdGuestPart, SvdHostPart

AnyGuestPart = (
    GuestPart | FmGuestPart | SvdGuestPart | BoostGuestPart | CardGuestPart | ScreenGuestPart
)
AnyHostPart = HostPart | FmHostPart | SvdHostPart | BoostHostPart | CardHostPart | ScreenHostPart


def part_files(guest: BaseGuestPart, hosts: Mapping[str, BaseHostPart]) -> dict[str, bytes]:
    files = {
        _host_file(number): hosts[host.name].to_json()
        for number, host in enumerate(guest.hosts, 1)
        if not host.remote
    }
    return files | {GUEST_FILE: guest.to_json()}


def read_parts(folder: Path) -> tuple[AnyGuestPart, dict[str, AnyHostPart]]:
    guest: AnyGuestPart = read_document(folder / GUEST_FILE, AnyGuestPart, "vfl/guest-part")
    hosts = {}
    for number, host in enumerate(guest.hosts, 1):
        if host.remote:
            continue
        path = folder / _host_file(number)
        hosts[host.name] = part = read_host_part(path)
        if (part.run, part.party) != (guest.run, host.name):
            raise InputError(
                f"{path} is {part.party}'s part of run {part.run}, but {GUEST_FILE} needs "
                f"{host.name}'s part of run {guest.run}. Parts of different runs do not fit."
            )
        if not guest.fits(part):
            raise InputError(f"{path} is damaged: its weights do not fit the guest's.")
    return guest, hosts


def read_host_part(path: Path) -> AnyHostPart:
    part: AnyHostPart = read_document(path, AnyHostPart, "vfl/host-part")
    return part


def part_names(hosts: Iterable[object]) -> list[str]:
    """The files of a model that is yet to be trained with those hosts."""
    local = (n for n, host in enumerate(hosts, 1) if not isinstance(host, RemoteParty))
    return [GUEST_FILE, *map(_host_file, local)]


def _host_file(number: int) -> str:
    return f"host-{number}.json"
