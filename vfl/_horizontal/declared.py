"""Every message that may cross in a horizontal job. The coordinator stands where a guest does."""

from vfl._declarations import Declared, both_ways
from vfl._handshake import Hello
from vfl._horizontal import membership, protocol
from vfl_crypto.sums import encrypted, masked
from vfl_crypto.sums.rounds import Vector

PLAIN = both_ways(Hello, protocol.Stored) + Declared(
    to_host=(
        *(membership.Join, membership.Roster),
        *(protocol.Begin, protocol.Task, protocol.Piece, protocol.Finish),
    ),
    to_guest=(membership.Credential, protocol.Ready, Vector),
)
SECURE = (
    PLAIN
    + both_ways(masked.Adverts, masked.SealedShares, masked.Confirmations)
    + Declared((masked.Survivors,), (masked.Revealed,))
)
ENCRYPTED = PLAIN + both_ways(encrypted.SumKey, encrypted.EncryptedPiece)
HORIZONTAL = SECURE + ENCRYPTED
