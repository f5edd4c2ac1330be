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
from vfl._vertical.job.family import Family
from vfl._vertical.job.guest import Task
from vfl._vertical.job.joint_scores import JointScores, ScoreShare, summed
from vfl._vertical.job.leakage import FLOORS, RESUMING, at_prediction
from vfl._vertical.job.parties import labelled, read_table
from vfl._vertical.job.parts import BaseHostPart, LabelledPart
from vfl._vertical.job.resuming import Resumable
from vfl._vertical.job.scoring import host_score
from vfl._vertical.mpc.leakage import other_hosts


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

    def terms(self, columns, rows):
        return columns[self.column][rows, None] - self.mean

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


def scores(job, group, part):
    if isinstance(part, ToyHostPart):
        return JointScores(*summed(job, group, part.terms(job.columns, job.rows)))
    theirs = summed(job, group, np.zeros((len(job.rows), 1)))
    return JointScores(*theirs, part.settings.weight, part.mean)


def leakage(request):
    terms = Content(Form.ROWS, "One column of {host}, less its mean.")
    scoring = [Leakage(to_guest={ScoreShare: terms}), *other_hosts(request.hosts, "their columns")]
    return scoring if request.action != "train" else [FLOORS, RESUMING, *at_prediction(*scoring)]


class ToyRegressor(Regressor):
    _ALGORITHM = "toy"
    _FAMILY = Family(
        read=read_table,
        host_roles={"train": host_train, "score": host_score(scores)},
        leakage=leakage,
        extras=(),
        guest_part=ToyGuestPart,
        host_part=ToyHostPart,
        scores=scores,
        baseline=None,
        unsafe_training=None,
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

    def _expose(self):
        self.mean_ = self._part.mean
