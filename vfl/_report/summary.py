"""What a reader should see first: the headline figures, and reasons to doubt them."""

from collections.abc import Sequence
from typing import Any

from vfl._horizontal.tabular.estimators import HomoEstimator
from vfl._report.comparison import Comparison
from vfl._report.evaluation import Evaluation
from vfl._report.page import Block, Caution, Text, Tiles
from vfl._vertical.estimator import TabularEstimator

_FEW_OF_A_CLASS = 30
_VERDICTS = {
    "better": "The interval excludes zero, so the gain is more than the luck of these test rows.",
    "worse": "The interval excludes zero: the model does worse than {guest} would alone.",
    "unclear": "The interval includes zero, so these test rows show no clear gain.",
}


def summary_blocks(model: Any, found: Evaluation, compared: Sequence[Comparison]) -> list[Block]:
    head, tiles = compared[0], []
    for each in compared[: 2 if head.alone else 3]:
        value, interval = each.level(each.joint)
        tiles.append((each.measure.name, value, f"95%: {interval}"))
    blocks: list[Block] = []
    if head.alone:
        guest, name = model._part.party, head.measure.name
        hosts = " and ".join(host.name for host in model._part.hosts)
        change, interval = head.difference()
        tiles.insert(1, (f"{name} against {guest} alone", change, f"95%: {interval}"))
        moves = f"from {head.level(head.alone)[0]} to {head.level(head.joint)[0]}"
        verdict = _VERDICTS[head.verdict].format(guest=guest)
        blocks.append(Text(f"With the columns of {hosts}, {name} goes {moves}. {verdict}"))
    tiles.append(("Test rows", f"{len(found.rows):,}", _about_rows(model, found)))
    return [Tiles(tiles), *blocks, *map(Caution, _cautions(model, found))]


def _about_rows(model: Any, found: Evaluation) -> str:
    if found.actual.ndim > 1 and len(model.classes_) == 2:
        return f"{found.actual[:, 1].mean():.1%} are events (class {model.classes_[1]})"
    return f"of {found.given:,} given"


def _cautions(model: Any, found: Evaluation) -> list[str]:
    cautions = []
    if found.trained_on:
        cautions.append(
            f"{found.trained_on:,} of the {len(found.rows):,} test rows have ids that the model "
            "was trained on. Unless their values are newer, the figures flatter it."
        )
    if hasattr(model, "_training") and not found.alone:
        cautions.append("There is no gain over the guest alone: test columns could not be read.")
    if isinstance(model, TabularEstimator) and not hasattr(model, "_training"):
        cautions.append(
            "A saved model does not keep its training rows. So this report has no gain over the "
            "guest alone, and could not check that the test rows are new."
        )
    if found.unknown:
        cautions.append(f"{found.unknown:,} test rows are left out: the model lacks their class.")
    if (lacked := found.given - found.unknown - len(found.rows)) > 0.1 * found.given:
        cautions.append(
            f"A host lacks {lacked:,} of the {found.given:,} test rows. The figures say nothing "
            "about such rows."
        )
    if found.actual.ndim > 1 and (rarest := found.actual.sum(axis=0).min()) < _FEW_OF_A_CLASS:
        cautions.append(f"The rarest class has {rarest} test rows, so the intervals are rough.")
    if getattr(model, "class_weight", None):
        cautions.append("Class weights shift the probabilities, so they are not calibrated.")
    if getattr(model, "sigmoid", None) == "taylor":
        cautions.append("The Taylor sigmoid is approximate, and pulls probabilities towards 50%.")
    if isinstance(model, HomoEstimator) and model._model.epsilon is not None:
        cautions.append("The privacy budget covers training. Figures on test rows are exact.")
    return cautions
