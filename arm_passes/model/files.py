"""Checks the user's files before the work starts, and writes so that no reader sees half a file."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from arm_passes.model.errors import UsageError

PathLike = str | os.PathLike[str]


def check_file(path: Path) -> bytes:
    """The first bytes of ``path``, which must be a readable file with something in it."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a file")
        with path.open("rb") as file:
            start = file.read(64)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    if not start:
        raise UsageError(f"{path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer; fetch the file with git lfs pull")
    return start


def _is_stream(path: Path) -> bool:
    """A pipe or a device such as /dev/stdout, which a rename would replace."""
    return path.is_fifo() or path.is_char_device() or path.parent in (Path("/dev"), Path("/dev/fd"))


def check_writable(path: PathLike, *, folder: bool = False) -> None:
    """Refuse an output that could not be written. A ``folder`` and its parents need not exist yet."""
    path = Path(path)
    try:
        if path.exists() and path.is_dir() != folder:
            raise UsageError(f"cannot write {path}: it is {'not ' if folder else ''}a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {path}: permission denied")
        if not _is_stream(path):
            real = path.resolve()
            place = next(each for each in (real, *real.parents) if each.exists()) if folder else real.parent
            tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise UsageError(f"cannot write {path}: {cause}") from error


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Replaces no file until all are whole. An ``OSError`` names the file, not its draft."""
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            if not _is_stream(path):
                if path.exists() and not path.is_file():
                    raise UsageError(f"cannot write {path}: it is not a regular file")
                drafts[path] = path.resolve().with_name(f".arm-passes-{secrets.token_hex(4)}")
            with drafts.get(path, path).open("ab") as file:
                file.write(data)
                file.flush()
                if path in drafts:
                    os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
