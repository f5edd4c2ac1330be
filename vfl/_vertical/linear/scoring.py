"""A linear model's scores: the hosts' terms add up on shares, and the guest adds its own."""

import numpy as np

from vfl._vertical.job.joint_scores import JointScores, summed
from vfl._vertical.job.parties import Job
from vfl._vertical.linear.parts import GuestPart, HostPart
from vfl._vertical.mpc.group import Group


def scores(job: Job, group: Group, part: GuestPart | HostPart) -> JointScores:
    if isinstance(part, HostPart):
        return JointScores(*summed(job, group, part.terms(job.columns, job.rows)))
    own = part.intercept + part.linear.scores(job.columns, job.rows)
    return JointScores(*summed(job, group, np.zeros((len(job.rows), part.outputs))), part.unit, own)
