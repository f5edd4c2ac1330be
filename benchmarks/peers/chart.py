"""One chart of every group: a row of panels each, with a panel for each measure."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.peers.groups import GROUPS
from benchmarks.peers.page import MEASURES, in_units, number
from benchmarks.peers.results import Figures

_TITLES = ["CPU, s", "Wall time, s", "Traffic, MB", "Peak memory, MB"]
_OURS, _PEER, _TRUSTING = "#0072b2", "#a6a6a6", "#e69f00"
_SCALED = {"hatch": "///", "edgecolor": "white", "linewidth": 0}


def draw(outcomes, path):
    shown = {key: group for key, group in GROUPS.items() if key in outcomes}
    heights = [len(group.entries) for group in shown.values()]
    figure = Figure((11, 0.7 + 0.25 * sum(heights) + 0.6 * len(shown)), layout="constrained")
    rows = figure.subplots(len(shown), len(MEASURES), height_ratios=heights, squeeze=False)
    for panels, (key, group) in zip(rows, shown.items(), strict=True):
        for panel, measure, title in zip(panels, MEASURES, _TITLES, strict=True):
            _bars(panel, group.entries, outcomes[key], measure, title)
        panels[0].set_yticks(range(len(group.entries)), [e.name for e in group.entries], size=9)
        heading = f"{group.title}: {outcomes[key].size}"
        panels[0].annotate(
            heading,
            (0.005, 1),
            (0, 20),
            ("figure fraction", "axes fraction"),
            "offset points",
            weight="bold",
            annotation_clip=False,
        ).set_in_layout(False)
    keys = [
        Patch(color=_OURS, label="vfl"),
        Patch(color=_PEER, label="A peer"),
        Patch(color=_TRUSTING, label="A peer that assumes more"),
        Patch(facecolor=_PEER, label="Scaled from fewer gradients", **_SCALED),
    ]
    title = "Shorter is better. Each panel has its own scale."
    figure.legend(handles=keys, title=title, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def _bars(panel, entries, outcome, measure, title):
    values = [in_units(outcome.entries[entry.name], measure) for entry in entries]
    for place, (entry, value) in enumerate(zip(entries, values, strict=True)):
        figures = outcome.entries[entry.name]
        if value is not None:
            colour = _OURS if entry.ours else _TRUSTING if entry.trusts else _PEER
            style = _SCALED if figures.scaled and measure != "peak_bytes" else {}
            bars = panel.barh(place, value, color=colour, **style)
            panel.bar_label(bars, [number(value)], padding=3, size=9)
        elif not isinstance(figures, Figures) and measure == "cpu":
            panel.text(0, place, f" {figures.partition(':')[0]}", va="center", color="#c00000")
    longest = max(filter(None, values), default=0)
    # The empty line leaves room for the group's heading.
    panel.set_title(f"\n{title}" if longest else "\n", loc="left", size=9, linespacing=2)
    panel.set(xlim=(0, 1.25 * longest or 1), ylim=(len(entries) - 0.5, -0.5), xticks=[], yticks=[])
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
