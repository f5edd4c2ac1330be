"""Picks a job's declarations by its algorithm."""

from vfl._base.leakage import Leakage
from vfl._vertical.boost import leakage as boost
from vfl._vertical.fm import leakage as fm
from vfl._vertical.job import leakage as job
from vfl._vertical.job.handshake import Request
from vfl._vertical.linear import leakage as linear
from vfl._vertical.linear.inference import leakage as inference
from vfl._vertical.mpc import leakage as mpc
from vfl._vertical.scorecard import leakage as scorecard
from vfl._vertical.svd import leakage as svd
from vfl._vertical.validation import leakage as validation

PROTOCOLS = [
    value
    for module in (job, mpc, linear, inference, fm, svd, boost, scorecard, validation)
    for value in vars(module).values()
    if isinstance(value, Leakage)
]
_MODELS = {"fm": fm, "svd": svd, "boost": boost, "screen": scorecard, "scorecard": scorecard}


def protocols_of(request: Request) -> list[Leakage]:
    """What a job may run. Where two declare one message, the later applies."""
    if request.action in ("align", "prepare", "connect"):
        return job.leakage(request)
    model = validation if request.action == "validate" else _MODELS.get(request.algorithm, linear)
    return [*job.leakage(request), *model.leakage(request)]
