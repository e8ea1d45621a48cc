"""From a node, or an error, to the record of who is to blame."""

from torch import fx

from arm_passes.lowering.provenance import source_line
from arm_passes.model.errors import root_cause
from arm_passes.model.graphs import operator_name
from arm_passes.verification.report.data import Blame


def node_at(error: BaseException) -> fx.Node | None:
    """The node that was being worked on when ``error`` was raised."""
    told = (getattr(each, "node", None) for each in (error, root_cause(error)))
    return next((each for each in told if isinstance(each, fx.Node)), None)


def blame_on(pass_name: str, node: fx.Node | None, before: object = "", after: object = "") -> Blame:
    if node is None:
        return Blame(pass_name, graph_before=str(before), graph_after=str(after))
    return Blame(pass_name, node.name, operator_name(node), source_line(node), str(before), str(after))
