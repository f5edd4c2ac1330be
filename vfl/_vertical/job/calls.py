"""Keep a connection open, on which each call is a whole scoring job.

Guest learns: what each of those jobs opens.
Host learns:  what each job opens, and when it comes.
"""

from collections.abc import Callable

from vfl._net.handshake import Hello, own_hello
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, NestedHosting
from vfl_crypto.channel import Channel, Message, require


class CallsOver(Message, tag="calls/over/1"):
    """Guest to host."""


def guest_hang_up(hosts: list[Channel]) -> None:
    for host in hosts:
        host.send(CallsOver())


def host_calls(
    guest: Channel,
    opening: Request,
    hosting_of: NestedHosting,
    run_job: Callable[[Request, Hosting], None],
) -> None:
    while isinstance(guest.receive(Hello, CallsOver), Hello):
        guest.send(own_hello())
        request = guest.receive(Request)
        asked = request.action, request.table, request.model
        require(
            asked == ("score", opening.table, opening.model),
            "a call that is not a scoring of the connection's model and table",
        )
        with hosting_of() as hosting:
            run_job(request, hosting)
