"""What can be read from a stored delegate without running it. Imports neither torch nor vela."""

from arm_passes.upstream.flatbuffer import read_blocks as read_tosa
from arm_passes.upstream.formats.ethos_u_blocks import read_blocks as read_ethos_u

ON_THE_HOST = ("TOSABackend", "EthosUBackend")
"""The backends whose delegates this package can run."""


def input_count(backend_id: str, delegate: bytes) -> int:
    """How many of a delegate's arguments are inputs. A ``.pte`` lists inputs and outputs as one."""
    if backend_id == "TOSABackend":
        return len(read_tosa(delegate)[0].inputs)
    return next(int.from_bytes(x.payload[:4], "little") for x in read_ethos_u(delegate) if x.name == "inputs")
