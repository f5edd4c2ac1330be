"""Jobs at a server for the models whose training gives rows away."""

import copy
from typing import Any

import vfl
from vfl._audit.claims import expect
from vfl._audit.runs import Run
from vfl._audit.sites import serving
from vfl._base.leakage import Form
from vfl._data.party import Party


def fit_served(
    model: Any, parties: list[Party], *, guest_allows: bool = True, host_allows: bool
) -> bool:
    """Return whether the job ran."""
    guest, host, algorithm = copy.copy(parties[0]), parties[1], model._ALGORITHM
    guest._unsafe_algorithms = frozenset([algorithm] * guest_allows)
    policy = f'limits.unsafe_algorithms = ["{algorithm}"]' * host_allows
    with serving({"table": host}, policy) as sites:
        try:
            model.fit([guest, sites.remote("table")])
        except vfl.Error as error:
            if "unsafe_algorithms" not in str(error):
                raise
            return False
    return True


def expect_refusals(model: Any, parties: list[Party]) -> None:
    """Either side's default stops the job, whatever the other allows."""

    def attempt(side: str) -> None:
        allowed = {"guest_allows": side != "guest", "host_allows": side != "server"}
        run = Run.of(lambda: fit_served(model, parties, **allowed))
        expect(not run.result, f"a default {side} ran the job")
        expect(not run.made(Form.BLINDED, Form.OT), f"ids crossed before the {side} refused")

    attempt("server")
    attempt("guest")
