"""OpenMined PSI. The guest is its client."""

from private_set_intersection.python import DataStructure, client, server

from benchmarks.peers.runners.harness import in_turns, main

_FALSE_MATCH_ODDS = 2.0**-40


def psi(inputs):
    guest_ids, host_ids = inputs["guest"].tolist(), inputs["host"].tolist()

    def intersect():
        guest, host = (side.CreateWithNewKey(reveal_intersection=True) for side in (client, server))
        setup = host.CreateSetupMessage(
            _FALSE_MATCH_ODDS, len(guest_ids), host_ids, DataStructure.GCS
        )
        request = guest.CreateRequest(guest_ids)
        response = host.ProcessRequest(request)
        traffic = sum(message.ByteSize() for message in (setup, request, response))
        return guest.GetIntersection(setup, response), traffic

    return inputs["guest"][in_turns(intersect)]


if __name__ == "__main__":
    main(psi)
