"""What the rule on refits sends, and what that reveals."""

from vfl._base.leakage import Leakage, clear
from vfl._vertical.dithering.history import Changes
from vfl._vertical.dithering.roles import HostNoise

DITHERING = Leakage(
    to_host={
        Changes: clear(
            "Whether {guest}'s table is the same as in an earlier job with this host, and whether "
            "it differs in only a few rows, but not in which."
        )
    },
    to_guest={
        Changes: clear(
            "Whether each host's table is as in an earlier job, or differs in a few cells."
        ),
        HostNoise: clear("How much noise each host adds."),
    },
)
