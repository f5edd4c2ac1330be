"""When the hosts' noise is too large for a metric to be taken as it stands, and how to say so."""

from collections.abc import Mapping

from vfl._ml.metrics import Estimate

ADVICE = (
    "Remote hosts add noise to hide each row's score. It is larger with few test rows, a rare "
    "class, a long-tailed target or scores that hardly differ, and after a model's third "
    "evaluation. More test rows usually help."
)
_TOLERATED = {"roc_auc": 0.02, "roc_auc_ovr": 0.02, "accuracy": 0.02, "gini": 0.04, "ks": 0.05}


def tolerated(name: str, value: float) -> float:
    """The greatest deviation of the noise that needs no remark."""
    if name == "r2":
        return min(max(abs(value) / 4, 0.02), 0.03 * max(1, 1 - value))
    return _TOLERATED.get(name, abs(value) * (0.05 if name == "rmse" else 0.1))


def is_noisy(name: str, estimate: Estimate) -> bool:
    return estimate.impossible or estimate.noise > tolerated(name, estimate.value)


def described(label: str, estimate: Estimate) -> str:
    noise = f"{float(f'{estimate.noise:.2g}'):,.12g}"
    if estimate.impossible:
        return f"{label} is unknown, since noise of about {noise} took it out of its range"
    return f"{label} is {float(f'{estimate.value:.3g}'):,.12g}, give or take {noise} of noise"


def remark(estimates: Mapping[str, Estimate]) -> str:
    """On those that are noisy, by their labels."""
    figures = "; ".join(described(label, estimate) for label, estimate in estimates.items())
    return f"Some figures are rough: {figures}. {ADVICE}"
