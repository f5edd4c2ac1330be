"""The audit's findings by claim, as tables and as JSON."""

from typing import Self

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from vfl._audit.auditing import CLAIMS, Finding, Result
from vfl._base.storage import Document
from vfl._version import __version__

_CAUTION = (
    "A method that fails proves nothing: a better one may succeed. Its control shows only that it "
    "works where there is a leak. The checks find faults in the code, and do not prove a protocol "
    "private. No outside body has audited vfl."
)
_PROPER = {"kkrt": "KKRT", "paillier": "Paillier", "bfv": "BFV", "psi": "PSI"}
_NARROWEST, _WIDEST = 100, 140


class Verdict(msgspec.Struct):
    claim: str
    check: str
    result: Result
    findings: list[Finding]

    @property
    def title(self) -> str:
        text = " ".join(_PROPER.get(word, word) for word in self.claim.split("_"))
        return text[0].upper() + text[1:]


class Report(Document, tag="vfl/audit"):
    release: str
    passed: bool
    complete: bool
    """False if only some of the checks were asked for."""
    seconds: float
    claims: list[Verdict]
    caution: str = _CAUTION

    @classmethod
    def of(cls, findings: list[Finding], seconds: float, *, complete: bool) -> Self:
        verdicts = []
        for claim in CLAIMS.values():
            if own := [finding for finding in findings if finding.claim == claim.name]:
                worst = min((f.result for f in own), key=["fail", "skipped", "pass"].index)
                verdicts.append(Verdict(claim.name, claim.check, worst, own))
        passed = all(verdict.result != "fail" for verdict in verdicts)
        return cls(__version__, passed, complete, round(seconds, 1), verdicts)

    def show(self) -> None:
        console = Console(markup=False, highlight=False, emoji=False)
        console.width = min(_WIDEST, max(_NARROWEST, console.width))
        table = Table(box=box.ASCII2, show_lines=True, expand=True)
        for name, ratio in [("Claim", 5), ("Check", 9), ("Measured", 6), ("Result", None)]:
            table.add_column(name, ratio=ratio)
        for verdict in self.claims:
            result = verdict.result.upper() if verdict.result == "fail" else verdict.result
            table.add_row(verdict.title, verdict.check, _measured(verdict.findings), result)
        console.print(table)
        for verdict in self.claims:
            for finding in verdict.findings:
                if finding.result == "fail":
                    text = f"FAIL: {verdict.title}, in {finding.sample}: {finding.detail}"
                    console.print(text, soft_wrap=True)
        results = [verdict.result for verdict in self.claims]
        console.print(
            f"{results.count('pass')} claim(s) passed, {results.count('fail')} failed and "
            f"{results.count('skipped')} skipped, in {self.seconds:.0f} s."
            + " This was only a part of the audit."
            * (not self.complete)
        )
        console.print(self.caution)


def _measured(findings: list[Finding]) -> str:
    first = findings[0]
    if scores := first.scores:
        return (
            f"{scores.measure[0].upper()}{scores.measure[1:]}\n"
            f"Baseline: {scores.no_protocol:.2f}\n"
            f"Real: {scores.real:.2f}, max {scores.real_at_most:.2f}\n"
            f"Control: {scores.control:.2f}, min {scores.control_at_least:.2f}"
        )
    if len(findings) == 1 or first.result == "skipped":
        return first.detail
    return f"Holds in {sum(f.result == 'pass' for f in findings)} of {len(findings)} samples"
