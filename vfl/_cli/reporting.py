"""The HTML report of `vfl train`, and its main figures for the terminal."""

import warnings
from pathlib import Path
from typing import Any

from vfl._base.errors import DataWarning, Error
from vfl._base.output_folders import REPORT_FILE
from vfl._cli.held_out import HeldOut
from vfl._report.comparison import comparisons
from vfl._report.evaluation import Evaluation, evaluate
from vfl._report.writing import write_page

_UNTESTED = "To measure the model, run vfl train with --test-size FRACTION or --test FILE."
_UNSCORED = "The test rows could not be scored, for the reason that vfl train printed."


def report_on(model: Any, held_out: HeldOut, folder: Path, screening: Any = None) -> None:
    """For a model that is already saved in that folder, and stays there whatever happens."""
    path = folder / REPORT_FILE
    # The model has a report even if scoring is cut short.
    write_page(model, path, _UNSCORED if held_out.wanted else _UNTESTED, screening)
    if not held_out.wanted:
        print(f"Its report is {path}. With --test-size 0.2 it would show the model's quality too.")
        return
    try:
        found = evaluate(model, held_out.parties(model))
    except Error as error:
        text = f"The model is saved, but its report lacks the test rows. {error}"
        warnings.warn(text, DataWarning, stacklevel=1)
    else:
        write_page(model, path, found, screening)
        print(f"\n{_measures(model, found)}\n")
    print(f"Its report is {path}")


def _measures(model: Any, found: Evaluation) -> str:
    against = f"{'Guest alone':>13}{'Difference':>12}  95% interval" if found.alone else ""
    lines = [f"{f'On {len(found.rows):,} test rows':24}{'Model':>10}{against}"]
    for each in comparisons(model, found):
        # Not every terminal's encoding has a raised 2.
        lines.append(f"{each.measure.name.replace('²', '2'):24}{each.level(each.joint)[0]:>10}")
        if each.alone:
            change, interval = each.difference()
            lines[-1] += f"{each.level(each.alone)[0]:>13}{change:>12}  {interval}"
    return "\n".join(lines)
