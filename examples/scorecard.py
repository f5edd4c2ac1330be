"""From two raw files to a scorecard and a report: python scorecard.py BANK_FILE BUREAU_FILE

The files may be CSV, Excel or Parquet. `make demo` writes demo/bank.csv and demo/bureau.csv.
"""

import sys

import vfl

bank_file, bureau_file = sys.argv[1:] or ["demo/bank.csv", "demo/bureau.csv"]
bank = vfl.Party("bank", vfl.read_table(bank_file, id="id"), id="id", label="default")
# A remote bureau is vfl.connect("bureau", table=...), and sets `publish` in its policy.
bureau_table = vfl.read_table(bureau_file, id="id")
bureau = vfl.Party("bureau", bureau_table, id="id", publish=["names", "reasons"])
train, test = vfl.train_test_split([bank, bureau], test_size=0.2, random_state=0)

screening = vfl.HeteroScreening(binning="monotone", max_correlation=0.8).fit(train)
print(screening.columns_.assign(psi=screening.stability(test)).round(3).to_string())
train, test = screening.transform(train), screening.transform(test)

card = vfl.HeteroScorecard(base_score=600, odds=50, pdo=20).fit(train)
print(f"\n{card.base_points_} points, plus:", card.points_.round(3).to_string(), sep="\n")
print(card.reason_codes(test, count=2).head().to_string())

card.save("scorecard")
vfl.write_report(card, "scorecard/report.html", test=test, screening=screening)
