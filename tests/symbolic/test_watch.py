import copy
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.fx import Graph, GraphModule, Interpreter, Node

from arm_passes.symbolic import RawSymIntError, find_raw_symints, forbid_raw_symints, repair_raw_symints
from arm_passes.symbolic.watch import watching
from tests.symbolic.graphs import Symbols

aten = torch.ops.aten

EDITS = {
    "call_function": lambda node, size: node.graph.call_function(aten.zeros.default, ([2, size],)),
    "create_node": lambda node, size: node.graph.create_node(
        op="call_method", target="f", kwargs={"n": size}
    ),
    "output": lambda node, size: node.graph.output(size),
    "constructor": lambda node, size: Node(node.graph, "n", "call_function", abs, (size,), {}),
    "args": lambda node, size: setattr(node, "args", (*node.args, slice(0, size))),
    "kwargs": lambda node, size: setattr(node, "kwargs", {"n": {"deep": [(size,)]}}),
    "update_arg": lambda node, size: node.update_arg(0, size),
    "update_kwarg": lambda node, size: node.update_kwarg("n", size / 2),
    "insert_arg": lambda node, size: node.insert_arg(idx=1, arg=size > 5),
    "replace_input_with": lambda node, size: node.replace_input_with(node.prev, size),
    "replace_all_uses_with": lambda node, size: node.replace_all_uses_with(size),
}


def negation():
    """The node that negates a graph's input, and that input's size."""
    symbols = Symbols()
    return symbols.graph([symbols.s]).output_node().prev, symbols.s


def methods():
    return dict(vars(Graph)), dict(vars(Node))


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_each_way_in_raises_names_the_line_and_changes_nothing(edit):
    node, size = negation()
    before = str(node.graph)
    place = re.escape(f"{__file__}:{edit.__code__.co_firstlineno},")
    with warnings.catch_warnings(action="error"), forbid_raw_symints():
        with pytest.raises(RawSymIntError, match=place):
            edit(node, size)
        assert str(node.graph) == before
        assert not size.node.shape_env.guards
        edit(node, 7)


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_watcher_hears_of_each_edit_once(edit):
    seen = []
    with warnings.catch_warnings(action="ignore"), watching(seen.append):
        edit(*negation())
    assert [(each.line, each.is_copy) for each in seen] == [(edit.__code__.co_firstlineno, False)]


def test_nothing_stays_patched_after_nesting_and_an_exception():
    node, size = negation()
    before = methods()
    with pytest.raises(RawSymIntError), forbid_raw_symints():
        with forbid_raw_symints():
            pass
        node.update_arg(0, size)
    assert methods() == before
    node.update_arg(0, size)
    assert node.args[0] is size


def test_threads_neither_bind_nor_release_each_other():
    node, size = negation()
    before, entered, first_left = methods(), threading.Event(), threading.Event()

    def outlast():
        with forbid_raw_symints():
            entered.set()
            assert first_left.wait(60)
            node.insert_arg(0, size)

    with ThreadPoolExecutor(1) as pool:
        with forbid_raw_symints():
            pool.submit(node.update_kwarg, "n", size).result()
            later = pool.submit(outlast)
            assert entered.wait(60)
        first_left.set()
        assert isinstance(later.exception(), RawSymIntError)
    assert methods() == before


def test_a_node_that_is_already_raw_can_be_repaired_or_erased_but_not_given_more():
    node, size = negation()
    with node.graph.inserting_after(node):
        dead = node.graph.call_function(aten.zeros.default)
    node.args, node.kwargs, dead.args = (node.prev, size), {"n": size + 1}, ([size],)
    module = GraphModule({}, node.graph)
    with forbid_raw_symints():
        with pytest.raises(RawSymIntError):
            node.update_arg(0, size)
        node.graph.erase_node(dead)
        assert repair_raw_symints(module, mode="live") == 2
    assert not list(find_raw_symints(module))


def test_a_copy_or_a_replay_of_a_raw_node_is_told_from_a_new_one():
    class Replay(Interpreter):
        def call_function(self, target, args, kwargs):
            for each in (target, aten.zeros.default):
                Graph().call_function(each, args)

    node, size = negation()
    node.args = (size,)
    module, seen = GraphModule({}, node.graph), []
    with warnings.catch_warnings(action="ignore"), watching(seen.append):
        copy.deepcopy(module.graph)
        Replay(module).run(None)
    assert [each.is_copy for each in seen] == [True, True, False]


def test_export_itself_is_allowed():
    class Flatten(torch.nn.Module):
        def forward(self, x):
            return x.reshape(x.shape[0] * 2)[1:] + torch.ones(x.shape[0] * 2 - 1)

    with forbid_raw_symints():
        shapes = ({0: torch.export.Dim("rows", min=3, max=9)},)
        program = torch.export.export(Flatten(), (torch.ones(4, 2),), dynamic_shapes=shapes)
        assert program.run_decompositions().module()(torch.ones(5, 2)).tolist() == [2] * 9
