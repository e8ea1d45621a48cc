"""Shows the few operators of a generated graph that still fail, with the reducer that ``verify-arm`` uses."""

import contextlib
import functools

from torch import fx

from arm_passes.verification.reduce.excerpt import Cutter
from arm_passes.verification.reduce.reducer import Deadline, reduce

SECONDS = 60


def as_module(program):
    """``program.module()`` refuses ``eval()``."""
    module = program.module(check_guards=False)
    return fx.GraphModule(module, module.graph)


@contextlib.contextmanager
def reducing(export, samples, check):
    """Adds the reduced program to an error. ``check(program, inputs)`` must raise one of the same type."""
    try:
        yield
    except Exception as error:

        def fails(program, inputs, kind=type(error)):  # noqa: B008
            try:
                check(program, inputs)
            except Exception as other:
                return type(other) is kind
            return False

        deadline = Deadline(SECONDS)
        if inputs := next(filter(functools.partial(fails, export()), samples), None):
            excerpt = reduce(Cutter(export(), inputs), lambda x: fails(x.program, tuple(x.inputs)), deadline)
            if excerpt:
                error.add_note(f"It fails with these operators alone:\n{excerpt}")
        raise
