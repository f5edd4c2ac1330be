"""Both roles of a job that trains boosted trees: plan, resume or start, boost, and store."""

from vfl._base.checkpoints import fingerprint
from vfl._data.encoding import Categories, CodedNumbers
from vfl._data.labels import Labels, RegressionTarget
from vfl._ml.outputs import Outputs
from vfl._vertical.boost.booster import Booster
from vfl._vertical.boost.held_out_loss import HeldOutLoss
from vfl._vertical.boost.leakage import figures
from vfl._vertical.boost.parts import BoostGuestPart, BoostHostPart, BoostSettings, Forest
from vfl._vertical.boost.planning import BoostPlan, guest_plan, host_plan
from vfl._vertical.boost.scoring import OwnRows
from vfl._vertical.boost.secure_boost import guest_boost, host_boost
from vfl._vertical.job import forecast
from vfl._vertical.job.epochs import Journal
from vfl._vertical.job.forecast import Cost
from vfl._vertical.job.guest import Fitted, GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.shared_rows import SharedRows, batch_order
from vfl._vertical.mpc.group import GUEST


def guest_train(
    job: GuestJob, settings: BoostSettings, labels: Labels | RegressionTarget
) -> Fitted[BoostGuestPart]:
    columns, floors = job.columns, job.agree_floors()
    rows = batch_order(job.inputs.keys, job.rows)
    outputs = Outputs.of_label(labels.subset(rows))
    plan = guest_plan(job, settings, floors, rows, outputs)
    job.announce("Training", _cost(plan), len(rows), max(map(len, [columns, *plan.host_columns])))

    shared, sources = SharedRows(job.inputs.keys, rows), [labels.values, *columns.values()]
    # A saved rule on categories or codes has a meaning only under the same encoder.
    coded = [e for e in plan.binned.encoders if isinstance(e, Categories | CodedNumbers)]
    state = fingerprint(
        shared.fingerprint(sources), settings, plan.terms, plan.host_columns, *coded
    )
    journal = Journal(job, state)
    booster = Booster(settings, outputs, plan.terms.leaf_rows, shared.seed(sources))
    loss = None
    if count := plan.terms.held_out:
        held_out = OwnRows.of(plan.binned.encoders, columns, rows[-count:])
        loss = HeldOutLoss(job.group(), held_out, outputs.count, outputs)
    guest_boost(job, plan, booster, loss, journal)

    kept = booster.trees[: booster.best_rounds * outputs.count]
    part = BoostGuestPart(
        **job.header(journal.run),
        label=labels.name,
        classes=outputs.classes.tolist(),
        settings=settings,
        forest=Forest.of(GUEST, plan.binned.encoders, outputs.count, kept),
        host_columns=plan.host_columns,
        base=booster.base,
        unit=outputs.unit,
        shift=outputs.shift,
        rounds=booster.rounds,
        losses=[loss * outputs.unit**2 for loss in booster.losses],
    )
    return job.finish(part, figures(plan, booster.trees))


def host_train(job: HostJob) -> None:
    job.offer_floors()
    rows = batch_order(job.inputs.keys, job.rows)
    terms, binned = host_plan(job, rows)

    data = SharedRows(job.inputs.keys, rows).fingerprint(job.columns.values())
    journal = Journal(job, fingerprint(data, terms, binned.encoders))
    number, loss = 1 + job.request.position, None
    if count := terms.held_out:
        held_out = OwnRows.of(binned.encoders, job.columns, rows[-count:])
        loss = HeldOutLoss(job.group(), held_out, terms.outputs)
    trees = host_boost(job, terms, binned, loss, journal)

    forest = Forest.of(number, binned.encoders, terms.outputs, trees)
    job.finish(BoostHostPart(**job.header(journal.run), forest=forest))


def _cost(plan: BoostPlan) -> Cost:
    terms, columns = plan.terms, sum(map(len, plan.host_columns))
    additions = terms.sampled * columns * (terms.max_depth + 1)
    results = 2**terms.max_depth * columns * terms.max_bins / 12
    per_tree = forecast.paillier(terms.key_bits, terms.sampled, additions, results)
    rounds = sum(plan.parties(number) != [GUEST] for number in range(terms.rounds))
    return rounds * terms.outputs * per_tree
