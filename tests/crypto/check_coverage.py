"""Holds each package's lines and branches to the floor. `coverage report` checks only their total.

Reads the output of `coverage json` from standard input.
"""

import json
import sys
import tomllib
from pathlib import Path


def main():
    settings = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["coverage"]
    floor, files = settings["report"]["fail_under"], json.load(sys.stdin)["files"]
    too_low = []
    for package in settings["run"]["source"]:
        summaries = [files[name]["summary"] for name in files if Path(name).is_relative_to(package)]
        for kind in ("lines", "branches"):
            covered = sum(summary[f"covered_{kind}"] for summary in summaries)
            total = covered + sum(summary[f"missing_{kind}"] for summary in summaries)
            print(f"{package}: {covered} of {total} {kind}, {covered / total:.1%}")
            if 100 * covered < floor * total:
                too_low.append(f"the {kind} of {package}")
    if too_low:
        sys.exit(f"Coverage is under {floor}% for {' and '.join(too_low)}.")


if __name__ == "__main__":
    main()
