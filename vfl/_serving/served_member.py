"""One coordinator's horizontal job at a server, under the same policy and log as any other."""

import copy

from vfl._base.checkpoints import Slot
from vfl._base.errors import SharedError
from vfl._base.storage import decode_document
from vfl._data.party import Party
from vfl._horizontal.checkpoints import MemberCheckpoint
from vfl._horizontal.membership import Credential, Join, verify_members
from vfl._horizontal.protocol import Learner
from vfl._horizontal.tabular.learner import TableLearner
from vfl._horizontal.tabular.stored import HomoModel
from vfl._net.home import Identity
from vfl._serving.policy import HorizontalRules, Policy, Refusal
from vfl._serving.served_refit import ServedConnection
from vfl_crypto.channel import require

_MAX_EPSILON_FOR_PLAIN_SUMS = 10.0
"""Unless the policy sets max_epsilon. With no limit, a token budget would lift the refusal."""


class ServedMember(ServedConnection):
    """Adds the `Site` of a horizontal job to the `Hosting` of a vertical one."""

    _rules, _coordinators_own = HorizontalRules(), 0

    def learner(self, join: Join) -> Learner:
        served, policy = self._grant("train", join.algorithm, join.table)
        self._rules = policy.horizontal
        self._check_protection(join, policy)
        if isinstance(served, Party) == (join.algorithm == "federation"):
            raise SharedError(f"Table {join.table!r} is not served for {join.algorithm!r}.")
        learner: Learner
        if isinstance(served, Party):
            party = copy.copy(served)
            party._floors = policy.privacy_floors()
            learner = TableLearner(party, self._keep_model)
        else:
            learner = served(join)
        with self._ledger.transaction():
            self._check("max_trainings", self._usage().trainings + 1)
            self.record("started")
        return learner

    def identity(self) -> Identity:
        return self._home.identity()

    def approve_members(self, join: Join, members: list[Credential]) -> None:
        verify_members(self._home, self._peer, join, members)
        self._coordinators_own = sum(member.signer == self._peer for member in members)

    def approve_sum(self, threshold: int, *, hidden: bool) -> None:
        others = max(0, threshold - 1 - self._coordinators_own) if hidden else 0
        if others < (fewest := self._rules.min_other_parties):
            raise Refusal(
                "horizontal.min_other_parties",
                f"every sum needs {fewest} or more parties besides this one and the coordinator's "
                "own. Use secure aggregation, with more parties or a higher threshold.",
            )

    def member_checkpoint(self, run: str) -> Slot[MemberCheckpoint]:
        return self.checkpoint(MemberCheckpoint, run)

    def _check_protection(self, join: Join, policy: Policy) -> None:
        rules, budget = policy.horizontal, join.budget

        def within(epsilon: float) -> bool:
            return bool(budget and budget.epsilon <= epsilon and budget.delta <= rules.max_delta)

        most = rules.max_epsilon
        if most is not None and not within(most):
            raise Refusal(
                "horizontal.max_epsilon",
                f"a job needs a privacy budget of at most epsilon {most:g} and delta "
                f"{rules.max_delta:g}.",
            )
        if rules.level and not (budget and budget.level == rules.level):
            raise Refusal("horizontal.level", f"a job needs a budget with level={rules.level!r}.")
        hidden = join.aggregation != "plain" or within(most or _MAX_EPSILON_FOR_PLAIN_SUMS)
        if not (hidden or rules.unsafe_plain_sums):
            raise Refusal(
                "horizontal.unsafe_plain_sums",
                "plain aggregation would reveal this party's own sums. Use another aggregation, or "
                f"a budget of at most epsilon {_MAX_EPSILON_FOR_PLAIN_SUMS:g} and delta "
                f"{rules.max_delta:g}.",
            )
        if budget and join.aggregation == "secure" and budget.colluders < rules.min_colluders:
            raise Refusal(
                "horizontal.min_colluders",
                f"the noise must allow for at least {rules.min_colluders} colluder(s). Raise "
                "the budget's colluders=.",
            )

    def _keep_model(self, data: bytes, run: str) -> None:
        model = decode_document(data, [HomoModel], "The finished model", "vfl/homo-model")
        require(model.run == run, "the model of another run")
        self._note(model=run)
        self._store.add_horizontal(self._peer, model)
