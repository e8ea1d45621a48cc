"""Runs an Ethos-U command stream in numpy. Imports no torch. Vela is optional, so it is imported on use.

Register fields and weight orders follow vela 5.2.0's source, and were never compared with a device.
Arithmetic that vela selects but does not spell out is marked "Assumed", and docs/ethos-u.md lists it.

Call it in a worker process: vela's weight decoder exits the process when its input is cut short.
"""

from arm_passes.running.ethos_u.delegate import run_delegate
from arm_passes.upstream.formats.ethos_u_errors import FaultyStreamError, UnsupportedStreamError

__all__ = ["FaultyStreamError", "UnsupportedStreamError", "run_delegate"]
