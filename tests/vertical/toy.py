"""A whole family in one file, of which the product knows nothing.

Its score is the label's mean, plus each host's first column less that column's mean.
"""

from typing import ClassVar

import msgspec
import numpy as np
import pandas as pd

from vfl._base.leakage import Content, Form, Leakage
from vfl._data.encoding import Numbers
from vfl._vertical.job.estimators import Regressor
from vfl._vertical.job.family import Family, PerIdLimit
from vfl._vertical.job.guest import Task
from vfl._vertical.job.leakage import FLOORS, RESUMING, at_prediction
from vfl._vertical.job.parties import labelled, read_table
from vfl._vertical.job.parts import BaseHostPart, LabelledPart
from vfl._vertical.job.resuming import Resumable
from vfl_crypto.channel import Message, pack_array, unpack_array


class Terms(Message, tag="toy/terms/1"):
    values: bytes


class Settings(msgspec.Struct):
    weight: float


class ToyHostPart(BaseHostPart, tag="vfl/toy-host-part"):
    algorithm: ClassVar = "toy"
    scores_per_row: ClassVar = 1
    column: str
    mean: float

    @property
    def encoders(self):
        return [Numbers(self.column, self.mean, False)]

    def table(self):
        return pd.DataFrame({"mean": [self.mean]}, [self.column])


class ToyGuestPart(LabelledPart, tag="vfl/toy-guest-part"):
    algorithm: ClassVar = "toy"
    settings: Settings
    mean: float

    def fits(self, host):
        return isinstance(host, ToyHostPart)


def host_train(job):
    job.offer_floors()
    run, column = job.resume(Resumable, "").run, next(iter(job.columns))
    mean = float(job.columns[column][job.rows].mean())
    job.finish(ToyHostPart(**job.header(run), column=column, mean=mean))


def host_score(job):
    job.report_out_of_range()
    terms = job.columns[job.part.column][job.rows] - job.part.mean
    job.guest.send(Terms(pack_array(terms, "<f8")))


def leakage(request):
    scoring = Leakage(to_guest={Terms: Content(Form.ROWS, "One column of {host}, less its mean.")})
    return [scoring] if request.action == "score" else [FLOORS, RESUMING, *at_prediction(scoring)]


class ToyRegressor(Regressor):
    _ALGORITHM = "toy"
    _FAMILY = Family(
        read=read_table,
        host_roles={"train": host_train, "score": host_score},
        leakage=leakage,
        extras=(),
        guest_part=ToyGuestPart,
        host_part=ToyHostPart,
        per_id_limit=PerIdLimit("max_toy_scores_per_id", lambda part: 2, "toy"),
        baseline=None,
    )

    def __init__(self, *, weight=1.0, n_jobs=None, verbose=False):
        self.weight, self.n_jobs, self.verbose = weight, n_jobs, verbose

    def _settings(self):
        return Settings(self.weight)

    def _task(self, settings, parties):
        labels = self._read_label(guest := labelled(parties))

        def train(job):
            job.agree_floors()
            header = job.header(job.resume(Resumable, "").run)
            own = {"label": labels.name, "mean": float(labels.values[job.rows].mean())}
            return job.finish(ToyGuestPart(**header, **own, classes=[], settings=settings), {})

        return Task(read_table(guest), train, None)

    def _score(self, job):
        terms = [unpack_array(h.receive(Terms).values, "<f8", len(job.rows)) for h in job.channels]
        return self._part.mean + self._part.settings.weight * np.sum(terms, axis=0)[:, None]

    def _expose(self):
        self.mean_ = self._part.mean
