"""A transcript as a table of messages, sizes and what they opened."""

import collections
import os
from pathlib import Path

import pandas as pd

from vfl._transcripts.files import opened
from vfl._transcripts.reading import read_view

UNDECLARED = "UNDECLARED"
_COLUMNS = ["direction", "peer", "message", "form", "opens"]


def summarise_transcript(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each kind of message that a party sent to or received from each peer.

    The columns are `direction`, `peer`, `message`, `form` (how it is protected), `opens` (what its
    receiver learns), `count` and `bytes`. The form is "UNDECLARED" if the job may not send it.
    """
    counts: collections.Counter[tuple[str, ...]] = collections.Counter()
    sizes = counts.copy()
    with opened(Path(path)) as (_, crossings):
        for read in read_view(crossings):
            crossing, content = read.crossing, read.content
            kind = (
                *("received" if crossing.received else "sent", crossing.peer, read.tag),
                content.form.value if content and content.form else UNDECLARED,
                read.opens(),
            )
            counts[kind] += 1
            sizes[kind] += len(crossing.data)
    rows = [(*kind, count, sizes[kind]) for kind, count in counts.items()]
    return pd.DataFrame(rows, columns=[*_COLUMNS, "count", "bytes"])
