"""What a horizontal job sends, and what that reveals."""

from collections.abc import Sequence

from vfl._base.disclosures import Disclosures, disclose
from vfl._base.leakage import PROGRESS, Content, Figures, Form, Leakage, When, also, clear
from vfl._horizontal.alterations import Altered, RoundsOver
from vfl._horizontal.membership import Credential, Join, Roster
from vfl._horizontal.protocol import Begin, Coordinator, Finish, Piece, Ready, Stored, Task
from vfl._net.handshake import Hello
from vfl_crypto.sums import encrypted, masked
from vfl_crypto.sums.rounds import Vector

_OF_TWO = When("pairs", "From a sum of two parties, either can work out the other's term.")
ROUNDS = Leakage(
    to_host={
        Join: Content(Form.POOLED, "The settings, and the coordinator's release of vfl."),
        Roster: Content(Form.POOLED, "The names and certificates of those who take part."),
        Begin: Content(Form.POOLED),
        Task: Content(Form.POOLED, "Who took part in each round."),
        Piece: Content(
            Form.POOLED,
            "The model in each round that it was in, and the final model. The sums can be worked "
            "out from those models.",
            _OF_TWO,
        ),
        Finish: Content(Form.POOLED),
    },
    to_guest={
        Credential: Content(Form.KEY),
        Ready: clear("Each party's release of vfl, and whether it can resume an earlier run."),
    },
    both_ways={Hello: PROGRESS, Stored: PROGRESS},
)
TABLES = Leakage(
    to_host={RoundsOver: PROGRESS},
    to_guest={
        Ready: also(
            "From each party, in the clear: its columns' names, whether each has numbers, text or "
            "nothing, any unit that most of a column's numbers are written with, its floors, its "
            "words for a missing value, and whether many rows have decimal commas."
        ),
        Vector: also(
            When(
                "exact",
                "To agree on the columns without a privacy budget, sums over the parties: the "
                "common text values and the classes, with their counts; codes such as -999 with "
                "theirs, the usual codes even if only two rows have them; how many parties find a "
                "code or negative values in a column, and how many have ordinary values that reach "
                "a code; and the means and variances of numbers and, whatever their bounds, of "
                "their logarithms.",
            ),
            When(
                "private",
                "To agree on the columns under a privacy budget, sums over the parties: the number "
                "of rows, votes that spell common text values, the number of rows with other "
                "values, histograms, and means and variances.",
            ),
            "For values that look like two codings of one thing, how far each is used and both "
            "together.",
            "Then the summed gradient in each round[ ({rounds} in all)].",
            When(
                "exact and not fm",
                "Without a budget, a logistic regression also sums each round's loss and Hessian.",
            ),
            When(
                "exact",
                "If any party is remote, each table clears the privacy floors by itself, and has "
                "its rare values and outliers hidden. Its Hessians are then all one matrix, "
                "scaled, and its rows have secret weights once it has changed, or is read with "
                "other bounds or categories.",
            ),
            When(
                "private and not fm",
                "Under a budget, a logistic regression also sums a few Hessians.",
            ),
        ),
        Altered: clear(
            "Without a budget, four yes-or-no answers from each party: whether it dithered its "
            "rows, answered from groups of rows, left out outliers, or replaced rare values. They "
            "name no column, value or count. If any party is remote, they can show that a table "
            "has changed or was read in another way since an earlier job, that it is mostly "
            "discrete, or that it has some outlier or rare value."
        ),
    },
)
MODULES = Leakage(
    to_host={
        Join: also(
            When(
                "announced",
                "If any party is remote: the coordinator's layers, and its loss "
                "with any class weights.",
            ),
        )
    },
    to_guest={
        Ready: also(
            "From each party, in the clear: its module's shape.",
            When(
                "announced",
                "If any party is remote: that each party's loss, with any class weights, is the "
                "coordinator's own. No budget covers weights that a party computed from its "
                "labels.",
            ),
        ),
        Vector: also(
            "Sums over the parties: the number of [{unit}|examples, tokens or clients], and the "
            "[{terms}|updates in each round, or the gradients in each step].",
            When("exact", "Without a budget, also their weights and their losses."),
            When(
                "counts_clipped",
                "With updates, unless a budget is for whole clients, also how many of their values "
                "were clipped.",
            ),
            When("scaffold", "With SCAFFOLD, also the changes in their control variates."),
            When("fednova", "With FedNova, also their numbers of steps."),
            When("weighs_classes", "If the loss weighs classes, also the examples' class weights."),
            When(
                "pooled",
                "With pooled batch normalisation, also the count, mean and variance of each "
                "normalised layer's inputs.",
            ),
            When(
                "exact",
                "The coordinator chooses the weights and the batch size. Without a budget, a round "
                "with few examples lets it rebuild those examples from the sum. If any party is "
                "remote, each owner of examples must accept that with unsafe_share_models.",
            ),
            When(
                "exact and samples_clients",
                "Sums over different parties, as when clients are sampled, can give one party's "
                "count exactly, and its update nearly.",
            ),
            When(
                "exact and embedding",
                "A trained embedding shows which of its rows moved, and so which tokens the "
                "parties hold.",
            ),
        ),
    },
)

SECURE = Leakage(
    to_host={masked.Survivors: Content(Form.POOLED, "Who dropped out of each sum.")},
    to_guest={
        Vector: Content(Form.MASKED_VECTOR),
        masked.Revealed: Content(
            Form.RECOVERY,
            "Of one party's term, only a masked copy. It sees who drops out at each stage, and can "
            "open no sum of fewer than [{threshold}|`threshold`] parties.",
            When(
                "not hid_terms",
                "A threshold too low to allow for colluders would let it open one by lying about "
                "dropouts, with a party's help.",
            ),
            _OF_TWO,
        ),
    },
    both_ways={
        masked.Adverts: Content(Form.KEY),
        masked.SealedShares: Content(Form.RECOVERY),
        masked.Confirmations: Content(Form.RECOVERY),
    },
)
PLAIN = Leakage(
    to_guest={
        Vector: Content(Form.OWN_SUM, "Each party's own term of every sum, as the sums are plain.")
    }
)


def _encrypted(form: Form) -> list[Leakage]:
    decrypted = (
        "As the key holder: every sum, which it decrypts. It is sent no single party's term."
    )
    to_holder = Leakage(
        to_host={encrypted.EncryptedPiece: Content(form, decrypted)}, when="holds_key"
    )
    summed = Leakage(
        to_guest={
            encrypted.EncryptedPiece: Content(
                form,
                "Of one party's term, only ciphertexts under [{key_holder}|one party]'s key. Each "
                "sum has at least [{threshold}|`threshold`] parties. With [{key_holder}|that "
                "party]'s help, it could read every term.",
                _OF_TWO,
            ),
            Vector: Content(Form.POOLED, "Each sum, once the key holder has decrypted it."),
        },
        both_ways={encrypted.SumKey: Content(Form.KEY)},
        not_covered=(
            "A malicious coordinator can read one party's term by passing its ciphertexts to the "
            "key holder as the sum.",
        ),
    )
    return [summed, to_holder]


AGGREGATIONS = {
    "secure": [SECURE],
    "paillier": _encrypted(Form.PAILLIER),
    "ckks": _encrypted(Form.CKKS),
    "plain": [PLAIN],
}
NOISE = Leakage(
    to_guest={
        Vector: also(
            When(
                "private",
                "Under a privacy budget, every sum has noise. Together they hide [{protected}|one "
                "row, or all the data of one party][, with epsilon {epsilon:.3g} and delta "
                "{delta:g}]. [{whose_noise} is enough for that.|Each party adds noise, and does "
                "its own accounting.] If any party is remote, each also limits what all of its "
                "jobs spend together.",
            ),
            When(
                "exact",
                "Without a privacy budget the sums are exact, so a rare pair of values or an "
                "outlier can show through them.",
            ),
            When(
                "lost",
                "Sums with and without [{lost}|any party that is lost], whose difference is close "
                "to that party's own term.",
            ),
        )
    }
)
_HEADS = (
    "From unlearning: the heads of [{requesters} requester(s)|those who ask], averaged for "
    "[{kinds}|each class and for samples]. They name the classes, and help to test whether an "
    "example was among those forgotten. Their shares of the mix are added up too. Two calls differ "
    "by the heads of those who asked in between."
)
UNLEARNING = Leakage(
    to_host={
        Piece: also(
            "From unlearning: the classes that are named, and the new last layer. Beside the old "
            "one, that gives the mix of the heads of [{requesters} requester(s)|those who ask], "
            "averaged for [{kinds}|each class and for samples]. The mix helps to test whether an "
            "example was among those forgotten. Two calls differ by the heads of those who asked "
            "in between."
        )
    },
    to_guest={
        Vector: also(
            _HEADS,
            "The sums show how many ask, but not who. With one requester, they are its head.",
        )
    },
)


def leakage(join: Join) -> list[Leakage]:
    model = MODULES if join.algorithm == "federation" else TABLES
    return [ROUNDS, model, *AGGREGATIONS[join.aggregation], NOISE]


def disclosures(
    coordinator: Coordinator, name: str, figures: Figures, more: Sequence[Leakage] = ()
) -> Disclosures:
    """`name` is the coordinator's, and `figures` are the model's own."""
    join, names, honest = coordinator.join, coordinator.names, coordinator.honest
    known: dict[str, object] = {
        "private": bool(join.budget),
        "exact": not join.budget,
        "announced": bool(join.announced),
        "threshold": join.threshold,
        "pairs": join.threshold < 3,
        "hid_terms": coordinator.hid_terms,
        "key_holder": names[join.key_holder],
        "holds_key": [place == join.key_holder for place in range(len(names))],
        "lost": " and ".join(names[member] for member in coordinator.clients.lost),
    }
    if budget := join.budget:
        known |= {
            "epsilon": float(coordinator.epsilon),
            "delta": float(budget.delta),
            "protected": "one row" if budget.level == "record" else "all the data of one party",
            "whose_noise": "Each party's own noise"
            if honest == 1
            else f"The noise of any {honest} parties",
        }
    leakages = [[*more, *leakage(join)]] * len(names)
    resumed = coordinator.run == join.resume
    return disclose(
        name, coordinator.clients.channels, leakages, known | dict(figures), resumed=resumed
    )
