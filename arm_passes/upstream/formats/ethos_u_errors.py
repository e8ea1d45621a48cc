"""The two ways in which a command stream can fail to run."""


class FaultyStreamError(Exception):
    """The stream is wrong on any NPU: it leaves its memory, for example, or contradicts itself."""


class UnsupportedStreamError(Exception):
    """The stream uses something that the interpreter does not model. It may be right on a device."""
