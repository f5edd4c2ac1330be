"""One coordinator's horizontal job at a server, under the same policy and log as any other."""

import copy

from vfl._base.checkpoints import Slot
from vfl._base.errors import SharedError
from vfl._base.storage import decode_document
from vfl._data.party import Party
from vfl._horizontal.checkpoints import MemberCheckpoint
from vfl._horizontal.guard import Custody, Guard
from vfl._horizontal.membership import Credential, Join, verify_members
from vfl._horizontal.protocol import Learner
from vfl._horizontal.rules import HorizontalRules
from vfl._horizontal.tabular.learner import TableLearner
from vfl._horizontal.tabular.stored import HomoModel
from vfl._net.home import Identity
from vfl._serving.policy import Refusal
from vfl._serving.served_refit import ServedConnection
from vfl_crypto.channel import require


class ServedMember(ServedConnection):
    """Adds the `Site` of a horizontal job to the `Hosting` of a vertical one."""

    _rules, _coordinators_own = HorizontalRules(), 0

    def learner(self, join: Join) -> Learner:
        served, policy = self._grant("train", join.algorithm, join.table)
        self._rules = policy.horizontal
        self._check_aggregation(join)
        if isinstance(served, Party) == (join.algorithm == "federation"):
            raise SharedError(f"Table {join.table!r} is not served for {join.algorithm!r}.")
        learner: Learner
        if isinstance(served, Party):
            party = copy.copy(served)
            party._floors = policy.privacy_floors()
            party._unsafe_algorithms = frozenset(self._limits.unsafe_algorithms)
            learner = TableLearner(party, self._keep_model)
        else:
            learner = served(join)
        with self._ledger.transaction():
            self._check("max_trainings", self._usage().trainings + 1)
            self.record("started")
        return learner

    def guard(self, join: Join, learner: Learner) -> Guard:
        return Guard(Custody(self._ledger, self._rules, Refusal), join, learner, join.table)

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

    def _check_aggregation(self, join: Join) -> None:
        rules, budget = self._rules, join.budget
        hidden = join.aggregation != "plain" or rules.is_strong(budget)
        if not (hidden or rules.unsafe_plain_sums):
            raise Refusal(
                "horizontal.unsafe_plain_sums",
                "plain aggregation would reveal this party's own sums. Use another aggregation, or "
                f"{rules.strong_budget}.",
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
