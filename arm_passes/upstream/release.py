"""Which releases of ExecuTorch and vela are installed, and whether this package can work with them."""

from importlib import metadata

from packaging.version import Version

OLDEST = (1, 4)
NEWEST = (1, 6)
OLDEST_VELA = "5.2.0"
INSTALL_VELA = f"pip install ethos-u-vela=={OLDEST_VELA}"


class UnsupportedReleaseError(RuntimeError):
    """The installed ExecuTorch or vela is too old, or lacks something that this package relies on."""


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


def check_vela() -> None:
    """Refuses a vela that has faults for which we have no workaround."""
    if Version(version := metadata.version("ethos-u-vela")) < Version(OLDEST_VELA):
        raise UnsupportedReleaseError(
            f"vela {version} compiles some ordinary programs wrongly; "
            f"a later one works with every supported ExecuTorch: {INSTALL_VELA}"
        )
