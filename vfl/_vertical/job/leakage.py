"""What every vertical job sends, whatever its model, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, both_ways, clear
from vfl._net.handshake import Hello
from vfl._vertical.job import calls, handshake, resuming
from vfl._vertical.job.handshake import Request
from vfl_crypto.ot import base, iknp
from vfl_psi import diffie_hellman as psi
from vfl_psi import known_ids, prepared
from vfl_psi.kkrt import matching, oprf, shuffle

ALIGN = Leakage(
    "Alignment, which begins every vertical job",
    to_host={
        handshake.Request: clear("the job, and the guest's number of ids"),
        psi.Tags: Content(Form.BLINDED, "how many ids the two share"),
        psi.Selection: Content(Form.POSITIONS, "which ids all parties share"),
    },
    to_guest={
        handshake.Accepted: clear("each host's number of ids"),
        psi.Matches: Content(Form.POSITIONS, "which of its own ids each host holds"),
        psi.Confirmed: clear(),
    },
) + both_ways({Hello: clear(), psi.BlindedIds: Content(Form.BLINDED)})
TRANSFERS = Leakage(
    "Alignment of 2,048 ids or more, after the same handshake",
    to_host={
        base.SenderKey: Content(Form.KEY),
        matching.Start: clear(),
        iknp.Choices: Content(Form.TRANSFER),
        matching.Candidates: Content(
            Form.BLINDED, "how many ids the two share, and if it is the only host, which"
        ),
        matching.Selection: clear(),
        matching.SharedIds: Content(Form.BLINDED, "which ids all parties share"),
    },
    to_guest={
        base.PointPairs: Content(Form.KEY),
        shuffle.Switches: Content(Form.TRANSFER),
        oprf.MaskedWords: Content(Form.TRANSFER),
        matching.Matches: Content(Form.POSITIONS, "which of its own ids each host holds"),
    },
)
KNOWN_IDS = Leakage(
    "A job on a split's or a fold's rows, in place of the intersection",
    to_host={
        known_ids.NamedIds: Content(Form.BLINDED, "which of the shared ids the job is on"),
        known_ids.Held: Content(Form.POSITIONS, "which of them all hosts still hold"),
    },
    to_guest={
        known_ids.Held: Content(Form.POSITIONS, "which of those ids each host still holds"),
        known_ids.Agreed: clear(),
    },
) + both_ways({known_ids.TagKey: Content(Form.KEY)})
PREPARED = Leakage(
    "Alignment with a prepared table, which is **weaker** as its jobs share a key, besides",
    to_host={
        psi.BlindedIds: Content(
            Form.BLINDED,
            "which of the guest's ids recur in those jobs, also among the ids that it lacks, and "
            "so any id that all parties shared in one of them",
        )
    },
    to_guest={prepared.Stored: clear("whether a host's list of ids is still the prepared one")},
)
CALLS = Leakage(
    "An open connection, besides each call's prediction",
    to_host={calls.CallsOver: clear("when each call comes")},
)
TRAINING = Leakage(
    "Any training",
    {resuming.Run: clear("which run is resumed, if any"), resuming.Finished: clear()},
    {resuming.CanResume: clear("whether each host can resume a run"), resuming.Saved: clear()},
)
OUT_OF_RANGE = Leakage(
    "Any prediction",
    to_guest={
        handshake.OutOfRange: Content(
            Form.ROWS, "the rows in which a host has a value far outside its range in training"
        )
    },
)


def leakage(request: Request) -> list[Leakage]:
    return [
        *(ALIGN, TRANSFERS),
        *[KNOWN_IDS] * request.known,
        *[PREPARED] * request.prepared,
        *[TRAINING] * (request.action == "train"),
        *[CALLS] * (request.action == "connect"),
        *[OUT_OF_RANGE] * (request.action == "score" and not request.stability),
    ]
