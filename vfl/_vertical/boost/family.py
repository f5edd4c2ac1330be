"""The family of boosted trees."""

from vfl._vertical.boost.baseline import guest_alone
from vfl._vertical.boost.leakage import leakage
from vfl._vertical.boost.parts import BoostGuestPart, BoostHostPart
from vfl._vertical.boost.scoring import host_score
from vfl._vertical.boost.training import host_train
from vfl._vertical.job.baseline import Baseline
from vfl._vertical.job.family import Family, PerIdLimit
from vfl._vertical.job.parties import read_table

BOOST = Family(
    read=read_table,
    host_roles={"train": host_train, "score": host_score},
    leakage=leakage,
    extras=(),
    guest_part=BoostGuestPart,
    host_part=BoostHostPart,
    # Each score with other guest values tells of the directions at a host's splits.
    per_id_limit=PerIdLimit("max_boost_scores_per_id", lambda part: 4, "boosted model"),
    baseline=Baseline(guest_alone, "scikit-learn's boosting with as many trees of that depth"),
)
