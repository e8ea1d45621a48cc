"""Which ExecuTorch release is installed, and whether this package can work with it."""

from importlib import metadata

from packaging.version import Version

OLDEST = (1, 4)
NEWEST = (1, 6)


class UnsupportedReleaseError(RuntimeError):
    """The installed ExecuTorch is too old, or lacks something that this package relies on."""


class UntestedReleaseWarning(UserWarning):
    """The installed ExecuTorch is newer than any that this package was tested with."""


def supported_range() -> str:
    """The supported releases, for messages."""
    return "executorch {}.{}.x to {}.{}.x".format(*OLDEST, *NEWEST)


def parse_release(version: str) -> tuple[int, int]:
    """The major and minor number of ``version``. Refuses a release that is too old."""
    release = Version(version).major, Version(version).minor
    if release < OLDEST:
        raise UnsupportedReleaseError(f"arm_passes supports {supported_range()}, but found {version}")
    return release


def installed_release() -> tuple[int, int]:
    """The release of the installed ExecuTorch."""
    try:
        return parse_release(metadata.version("executorch"))
    except metadata.PackageNotFoundError:
        raise UnsupportedReleaseError(f"arm_passes needs {supported_range()}; none is installed") from None
