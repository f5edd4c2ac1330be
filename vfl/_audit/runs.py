"""A sample job, and the record of one run of it: every party's view, and their secrets."""

import contextlib
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from typing import Any

from vfl._audit.tables import ROWS
from vfl._audit.watching import WATCHED, Call, Function, objects_in_use, watching
from vfl._base.leakage import Form
from vfl._session.recording import recording
from vfl._transcripts.reading import Read, read_view
from vfl_crypto.channel import Crossing, Recorder


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    play: Callable[[], Any]
    forms: Set[Form] = frozenset()
    """The protections in its traffic, which decide the checks that it gets."""
    rows: int = ROWS
    """The fewest that a party brings to the job."""


@dataclass(frozen=True, repr=False)
class View:
    """One party's, of one job."""

    party: str
    reads: list[Read]

    def received(self, *forms: Form) -> list[Read]:
        return [r for r in self.reads if r.crossing.received and _has_form(r, forms)]

    def made(self, *forms: Form) -> list[Read]:
        """What it sent, less what it only passed on, and less copies for further peers."""
        passed_on = {read.crossing.data for read in self.received(*forms)}
        copies: Counter[tuple[str, bytes]] = Counter()
        made = {}
        for read in self.reads:
            peer, data = read.crossing.peer, read.crossing.data
            if _has_form(read, forms) and not read.crossing.received and data not in passed_on:
                copies[peer, data] += 1
                made[data, copies[peer, data]] = read
        return list(made.values())


@dataclass(repr=False, eq=False)
class Run:
    views: list[View] = field(default_factory=list)
    calls: dict[Function, list[Call]] = field(default_factory=dict)
    objects: dict[type, object] = field(default_factory=dict)
    result: Any = None

    @classmethod
    def of(cls, play: Callable[[], Any]) -> "Run":
        run = cls()
        crossings: list[tuple[str, list[Crossing]]] = []

        def start(party: str) -> Recorder:
            view: list[Crossing] = []
            crossings.append((party, view))

            def record(crossing: Crossing) -> None:
                view.append(crossing)
                run.objects.update(objects_in_use())

            return record

        with contextlib.ExitStack() as stack:
            for function in WATCHED:
                stack.enter_context(watching(function, run.calls.setdefault(function, []).append))
            stack.enter_context(recording(start))
            # The samples sit at the floors and stop early, on purpose.
            stack.enter_context(warnings.catch_warnings(action="ignore", category=UserWarning))
            run.result = play()
        run.views = [View(party, list(read_view(view))) for party, view in crossings]
        return run

    def view(self, party: str) -> View:
        """Of the first job."""
        return next(view for view in self.views if view.party == party)

    def made(self, *forms: Form) -> list[Read]:
        return [read for view in self.views for read in view.made(*forms)]

    def results(self, function: Function, party: str | None) -> Iterator[Any]:
        return (call.result for call in self.calls[function] if call.party == party)

    def owners(self, method: Function, *parties: str) -> list[Any]:
        """The object of each call of a method, at those parties or else at all."""
        return [c.arguments[0] for c in self.calls[method] if not parties or c.party in parties]


class Evidence:
    """Runs a sample when a check first asks, and only once."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    @functools.cached_property
    def run(self) -> Run:
        return Run.of(self.sample.play)

    @functools.cached_property
    def rerun(self) -> Run:
        """On the same data with the same seeds, so only secret randomness can differ."""
        return Run.of(self.sample.play)


def _has_form(read: Read, forms: tuple[Form, ...]) -> bool:
    return not forms or (read.content is not None and read.content.form in forms)
