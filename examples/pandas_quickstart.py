"""Train and score from pandas, with a text column, missing values and unscaled numbers."""

from importlib import resources

import pandas as pd
from sklearn.metrics import roc_auc_score

import vfl

# In real use each organisation has only its own DataFrame.
credit = pd.read_csv(resources.files("vfl_data") / "credit_default.csv.gz", nrows=6000)
bank_df = credit[["id", "default", "LIMIT_BAL", "AGE"]].assign(
    education=credit.EDUCATION.map({1: "graduate", 2: "university", 3: "school"})
)
bureau_df = credit[["id", "PAY_0", "BILL_AMT1", "PAY_AMT1"]].astype({"PAY_0": "category"})

# To split into training and test rows, subset the guest's table: alignment does the rest.
train_df, test_df = bank_df[:4500], bank_df[4500:]
bank = vfl.Party("bank", train_df, id="id", label="default")
bureau = vfl.Party("bureau", bureau_df, id="id")  # or vfl.connect("bureau", table="customers")

model = vfl.HeteroLogisticRegression(C=1.0).fit([bank, bureau])
print(model.coef_, model.disclosures_, sep="\n\n")

model.save("credit-model")
scores = vfl.load("credit-model").predict_proba([vfl.Party("bank", test_df, id="id"), bureau])
print(f"\nTest AUC: {roc_auc_score(test_df['default'], scores[1]):.3f}")
