"""What a scorecard merges is told to the column's owner, and to nobody else."""

import threading
import warnings

import numpy as np

import vfl
from tests.network.test_resuming import served
from tests.support import in_one_process, made_table
from vfl._session.recording import recorded_views


def test_each_owner_alone_is_told_of_its_merged_missing_values_and_categories(bank, bureau):
    table = made_table(400)[["id", "y", "g0", "h0", "k0"]]
    nearly_all_bad = [*table.index[table.y == 1][:59], table.index[table.y == 0][0]]
    table.loc[nearly_all_bad, ["g0", "h0"]] = np.nan
    table["h_job"] = np.where(table.k0 > 0, "clerk", "nurse")
    table.loc[:11, "h_job"] = "astronaut"
    table.loc[12:23, "h_job"] = [f"trade {row}" for row in range(12)]
    told = {"bank": "", "bureau": ""}

    def show(message, *details):
        at_the_guest = threading.current_thread() is threading.main_thread()
        told["bank" if at_the_guest else "bureau"] += f"{message}\n"

    with (
        served(bank, bureau, table) as parties,
        warnings.catch_warnings(action="always"),
        recorded_views() as views,
    ):
        warnings.showwarning = show
        card = in_one_process(vfl.HeteroScorecard, parties, bins=3, min_iv=0, C=0.01)
    assert "column 'g0'" in told["bank"]
    assert "missing (60 rows) with (" in told["bank"]
    for words in "column 'h0'", "missing (60 rows) with (", "'astronaut' (12 rows)", "12 rare":
        assert words in told["bureau"]
    assert "g0" not in told["bureau"]
    received = b"".join(crossing.data for crossing in views["bank"]).decode("latin-1")
    for secret in "h_job", "astronaut":
        assert secret not in told["bank"] + str(card.disclosures_) + received
