"""The family of rating models."""

from vfl._vertical.job.family import Family
from vfl._vertical.svd.leakage import leakage
from vfl._vertical.svd.parts import SvdGuestPart, SvdHostPart
from vfl._vertical.svd.ratings import RatingInputs
from vfl._vertical.svd.training import host_train

SVD = Family(
    read=RatingInputs.read,
    host_roles={"train": host_train},
    leakage=leakage,
    extras=(),
    guest_part=SvdGuestPart,
    host_part=SvdHostPart,
    scores=None,  # Each party predicts by itself.
    baseline=None,
    unsafe_training=(
        "shows each party, for every shared user, how many ratings that user has at the others, "
        "how high they are, and the user's tastes there"
    ),
)
