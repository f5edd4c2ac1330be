"""Trees as the arrays of numbers that a checkpoint holds."""

from collections import defaultdict

import numpy as np

from vfl._base.storage import Array
from vfl._vertical.boost.trees import Rule, Split, Tree


def to_arrays(trees: list[Tree]) -> dict[str, Array]:
    splits, rules, leaves = [], [], []
    for number, tree in enumerate(trees):
        leaves += [(number, *leaf) for leaf in tree.leaves]
        for split in tree.splits:
            column = -1 if split.column is None else split.column
            splits.append((number, split.node, split.party, column, split.gain))
            if split.rule:
                rules.append((number, split.node, split.rule.threshold, split.rule.gaps_left))
    tables = {"trees": [len(trees)], "splits": splits, "rules": rules, "leaves": leaves}
    return {name: np.array(rows, np.float64) for name, rows in tables.items()}


def from_arrays(arrays: dict[str, Array]) -> list[Tree]:
    rules = {
        (number, node): Rule(threshold, bool(gaps_left))
        for number, node, threshold, gaps_left in arrays["rules"].tolist()
    }
    splits, leaves = defaultdict(list), defaultdict(list)
    for number, node, party, column, gain in arrays["splits"].tolist():
        known = None if column < 0 else int(column), rules.get((number, node))
        splits[number].append(Split(int(node), int(party), *known, gain))
    for number, node, value in arrays["leaves"].tolist():
        leaves[number].append((int(node), value))
    return [Tree(splits[number], leaves[number]) for number in range(int(arrays["trees"][0]))]
