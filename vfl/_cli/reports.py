"""Results as the commands print and write them."""

import pandas as pd

from vfl._cli.csv_files import as_plain_text, to_bytes


def weights_table(weights: pd.DataFrame) -> str:
    # Names come from users' files, and must not drive the terminal.
    return weights.rename(index=_printable, columns=_printable).to_string(
        float_format="{:.6g}".format
    )


def _printable(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)


def scores_file(probabilities: pd.DataFrame) -> bytes:
    ids = probabilities.index.to_frame(index=False)
    classes = [as_plain_text(str(label)) for label in probabilities.columns]
    several = len(classes) > 2
    header = [*map(as_plain_text, ids.columns), "score", "status"]
    if several:
        header += ["class", *(f"score_{label}" for label in probabilities.columns)]
    rows = []
    for key, scores in zip(ids.to_numpy(), probabilities.to_numpy(), strict=True):
        row: list[object] = list(map(as_plain_text, key))
        if pd.isna(scores[0]):
            row += ["", "missing_at_host"]
        elif several:
            row += [scores.max(), "ok", classes[scores.argmax()], *scores]
        else:
            row += [scores[1], "ok"]
        rows.append(row + [""] * (len(header) - len(row)))
    return to_bytes(header, rows, ",")
