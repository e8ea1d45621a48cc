"""The loop of a worker process, started as a script with the module whose ``answer`` it calls.

Requests and replies are pickles on standard input and output; a string is an error. Whatever the native tools
print goes to standard error, which the parent keeps in a file.
"""

import importlib
import os
import pickle
import resource
import sys
from pathlib import Path

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[0] = str(Path(__file__).parents[3])  # The package, whether or not it is installed.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests, answer = os.fdopen(0, "rb"), importlib.import_module(sys.argv[1]).answer
    while requests.peek(1):
        request = pickle.load(requests)
        try:
            reply = answer(*request)
        except Exception as error:
            reply = str(error) or type(error).__name__
        pickle.dump(reply, replies)
        replies.flush()
