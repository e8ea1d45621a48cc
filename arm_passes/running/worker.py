"""The loop of a worker process, started as a script with the module that it is to import at once.

A request is the name of a function and its arguments. Requests and replies are pickles on standard input and
output, and a reply may be an ``ExecutionError``.
Whatever the native tools print goes to standard error, which the parent keeps in a file.
"""

import contextlib
import importlib
import os
import pickle
import pkgutil
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])  # The package, whether or not it is installed.
    from arm_passes.model.errors import ExecutionError, KilledError

    with contextlib.suppress(ImportError):  # Windows has no core dumps to turn off.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb")
    importlib.import_module(sys.argv[1])
    while requests.peek(1):
        function, *arguments = pickle.load(requests)
        try:
            reply = pkgutil.resolve_name(function)(*arguments)
        except ExecutionError as error:
            reply = error
        except MemoryError:
            reply = KilledError()
        except Exception as error:
            reply = ExecutionError(str(error) or type(error).__name__)
        pickle.dump(reply, replies)
        replies.flush()
