"""The command's terminal: a progress line of ours, and none of upstream's noise."""

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

_PATIENCE = 30  # seconds between progress lines in a log


def wants_color(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Discard what is written to descriptors 1 and 2: vela and the native libraries print there."""

    def flush() -> None:
        sys.stdout.flush()
        sys.stderr.flush()

    flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for descriptor in saved:
                os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        flush()
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


class Progress:
    """Shows the current activity on standard error: in place on a terminal, now and then in a log."""

    def __init__(self, title: str, *, in_place: bool = True) -> None:
        self._title = title
        self._activity = "starting"
        self._descriptor = os.dup(2)  # stays open to the terminal under muted()
        self._in_place = in_place and os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._columns = shutil.get_terminal_size().columns
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)

    def __call__(self, activity: str) -> None:
        self._activity = activity

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()
        if self._in_place:
            self._write("\r\x1b[K")
        os.close(self._descriptor)

    def _tick(self) -> None:
        start = time.monotonic()
        while not self._done.wait(0.2 if self._in_place else _PATIENCE):
            line = f"[{time.monotonic() - start:.0f} s] {self._title}: {self._activity}"
            self._write(f"\r\x1b[K{line[: self._columns - 1]}" if self._in_place else f"{line}\n")

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._descriptor, text.encode(errors="replace"))
