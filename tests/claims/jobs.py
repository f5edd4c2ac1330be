"""The smallest job of each kind, with the messages that it may send. The cheapest come first."""

from dataclasses import dataclass, field

import vfl
from tests.support import banks_of, in_one_process, made_ratings, made_table, parties_of, raters
from vfl._declarations import Declared
from vfl._horizontal import declared as horizontal
from vfl._vertical.protocols import declared

TABLE = made_table(200)
EVERYTHING = declared.VERTICAL + horizontal.HORIZONTAL


@dataclass
class Job:
    estimator: type
    settings: dict
    hosts: int
    training: Declared
    scoring: Declared
    rows: int = field(default=200, kw_only=True)

    def parties(self):
        if self.estimator is vfl.HeteroSVD:
            return raters(made_ratings(20, 60), self.hosts + 1)
        if self.estimator is vfl.HomoLogisticRegression:
            return banks_of(made_table(self.rows))
        return parties_of(made_table(self.rows), self.hosts)

    def fit(self):
        return in_one_process(self.estimator, self.parties(), **self.settings)

    def predict(self, model):
        parties = self.parties()
        return model.predict(
            parties[0] if self.estimator is vfl.HomoLogisticRegression else parties
        )

    def sends(self, kind):
        allowed = self.training + self.scoring
        return kind in allowed.to_host + allowed.to_guest


def linear(estimator, hosts, training, **settings):
    if hosts == 1:
        return Job(estimator, settings, 1, training, declared.SCORE)
    scoring = declared.SCORE + declared.HOST_KEYS
    return Job(estimator, settings, hosts, training + declared.SEVERAL_HOSTS, scoring)


LR, FM = vfl.HeteroLogisticRegression, {"epochs": 1, "n_factors": 1, "random_state": 0}
WEIGHTED = declared.TRAIN_QUADRATIC + declared.TAYLOR_CLASS_WEIGHTS
JOBS = {
    "svd": Job(vfl.HeteroSVD, FM, 1, declared.TRAIN_SVD, Declared((), ())),
    "svd, two hosts": Job(
        vfl.HeteroSVD, FM, 2, declared.TRAIN_SVD + declared.HOST_KEYS, Declared((), ())
    ),
    **{
        f"horizontal, {name}": Job(
            vfl.HomoLogisticRegression,
            {"aggregation": name, "max_iter": 1},
            3,
            kinds,
            Declared((), ()),
        )
        for name, kinds in [
            ("plain", horizontal.PLAIN),
            ("secure", horizontal.SECURE),
            ("ckks", horizontal.ENCRYPTED),
        ]
    },
    "taylor": linear(LR, 1, declared.TRAIN_QUADRATIC, sigmoid="taylor"),
    "taylor, two hosts": linear(LR, 2, declared.TRAIN_QUADRATIC, sigmoid="taylor"),
    "taylor, weighted": linear(LR, 1, WEIGHTED, sigmoid="taylor", class_weight="balanced"),
    "linear": linear(vfl.HeteroLinearRegression, 1, declared.TRAIN_QUADRATIC),
    "exact": linear(LR, 1, declared.TRAIN_LOGISTIC, max_iter=1),
    "exact, two hosts": linear(LR, 2, declared.TRAIN_LOGISTIC, max_iter=2),
    "poisson, two hosts": linear(
        vfl.HeteroPoissonRegression, 2, declared.TRAIN_POISSON, max_iter=1
    ),
    "fm": Job(
        vfl.HeteroFMRegressor, FM | {"start": "zero"}, 1, declared.TRAIN_FM, declared.SCORE_FM
    ),
    "fm, two hosts": Job(
        vfl.HeteroFMClassifier,
        FM | {"start": "zero", "early_stopping": True, "validation_fraction": 0.5},
        2,
        declared.TRAIN_FM + declared.FM_SEVERAL_HOSTS + declared.FM_EARLY_STOPPING,
        declared.SCORE_FM + declared.FM_SEVERAL_HOSTS,
        rows=400,
    ),
    "fm, linear start": Job(
        vfl.HeteroFMRegressor,
        FM,
        1,
        declared.TRAIN_FM + declared.TRAIN_QUADRATIC,
        declared.SCORE_FM,
    ),
}
