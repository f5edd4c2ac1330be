"""The credit experiment of Lu et al. (2024, doi 10.11959/j.issn.2096-3750.2024.00438), with the FM.

The paper splits the columns by month, and trains with Adam at 0.05 for 200 rounds. It does not say
who holds the label and the static columns, or which rows test. Here the guest does, and a
stratified fifth of the rows.
"""

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from benchmarks.measuring import FEATURES, TEST, TRAINING, measured, parties
from vfl._cli.credit import ID, LABEL

REPORTED_ACCURACY = 0.8694

table = TRAINING.merge(TEST, how="outer")
training, test = train_test_split(table, test_size=0.2, stratify=table[LABEL], random_state=0)


def report(name, scores):
    accuracy = ((scores > 0.5) == test[LABEL].to_numpy()).mean()
    print(f"{name:28} accuracy {accuracy:.2%}  AUC {roc_auc_score(test[LABEL], scores):.4f}")


settings = {"n_factors": 10, "learning_rate": 0.05, "batch_size": 2400, "epochs": 20}
with measured() as cost:
    model = vfl.HeteroFMClassifier(**settings, start="zero", random_state=0).fit(parties(training))
print(f"{model.n_iter_ * len(training) // model.batch_size} steps in {cost.cpu:.0f} CPU s")
report("Encrypted FM", model.predict_proba(parties(test))[1][test[ID]].to_numpy())
for name, plain in {
    "Pooled boosting": HistGradientBoostingClassifier(random_state=0),
    "Pooled logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
}.items():
    report(name, plain.fit(training[FEATURES], training[LABEL]).predict_proba(test[FEATURES])[:, 1])
print(f"{'Reported for SVD++':28} accuracy {REPORTED_ACCURACY:.2%}")
