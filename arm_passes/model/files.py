"""Checks the user's files before the work starts, and writes so that no reader sees half a file."""

import contextlib
import os
import secrets
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from arm_passes.model.errors import UsageError

PathLike = str | os.PathLike[str]

SAMPLE_SUFFIXES = (".npy", ".npz", ".pt", ".pth")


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


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """On the main thread, an interrupt or a request to terminate takes effect only afterwards."""
    received: list[int] = []
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [each for each in signal.Signals if each.name in names and signal.getsignal(each) is not None]
    handlers = {each: signal.signal(each, lambda number, _: received.append(number)) for each in numbers}
    try:
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in received:
            signal.raise_signal(number)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".arm-passes-{secrets.token_hex(4)}")


def _swap(drafts: Mapping[Path, Path], stale: Sequence[Path]) -> None:
    """Renames all ``drafts`` to their paths, or none.

    The old files are moved away first, so that a reader never finds a mix of old and new files.
    """
    old = [each for each in (*drafts, *stale) if each.exists()] if len(drafts) + len(stale) > 1 else []
    backups = {path: _hidden_beside(path) for path in old}
    with _signals_deferred():
        with contextlib.ExitStack() as undo:
            for source, place in (*backups.items(), *((draft, path) for path, draft in drafts.items())):
                source.replace(place)
                undo.callback(place.rename, source)
            undo.pop_all()
        for backup in backups.values():
            backup.unlink()


def write_atomically(contents: Mapping[Path, bytes], stale: Sequence[Path] = ()) -> None:
    """Writes all the files and removes the ``stale`` ones, or changes nothing.

    An ``OSError`` names the file, not its draft.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, data in contents.items():
            place = path
            if not _is_stream(path):
                if path.exists() and not path.is_file():
                    raise UsageError(f"cannot write {path}: it is not a regular file")
                place = drafts[path.resolve()] = _hidden_beside(path.resolve())
            with place.open("ab") as file:
                file.write(data)
                file.flush()
                if place is not path:
                    os.fsync(file.fileno())
        _swap(drafts, stale)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
