"""Recognizes how our quantizer masks a maximum or a softmax without using a huge value.

It writes ``where(mask, x, x.amin(axis)).amax(axis)``. The inner minimum does read padded positions, but it
only stands in for the masked ones. It cannot win the maximum, and a softmax gives those a weight of zero.
"""

from torch import fx

from arm_passes.model.graphs import is_dequantize, is_quantize, short_name

_OPPOSITE = {"amin": "amax", "amax": "amin"}


def _only_carries(node: fx.Node) -> bool:
    return is_quantize(node) or is_dequantize(node) or short_name(node) in ("expand", "clone")


def _origin(node: fx.Node) -> fx.Node:
    return _origin(node.all_input_nodes[0]) if _only_carries(node) else node


def _readers(node: fx.Node) -> list[fx.Node]:
    """The operators that compute with the values of ``node``."""
    users = [each for each in node.users if short_name(each) not in ("sym_size", "_assert_tensor_metadata")]
    return [reader for each in users for reader in (_readers(each) if _only_carries(each) else [each])]


def _is_masked_again(node: fx.Node) -> bool:
    """Whether ``node`` is the subtraction in ``where(mask, exp(scores - greatest), 0)``."""
    powers = _readers(node)
    is_softmax = short_name(node) == "sub" and all(short_name(each) == "exp" for each in powers)
    return is_softmax and all(short_name(reader) == "where" for each in powers for reader in _readers(each))


def is_stand_in(node: fx.Node) -> bool:
    """Whether ``node`` is such a minimum, or the like maximum within a masked minimum."""
    if short_name(node) not in _OPPOSITE or not is_dequantize(x := node.all_input_nodes[0]):
        return False

    def hides_it(reader: fx.Node) -> bool:
        is_opposite = short_name(reader) == _OPPOSITE[short_name(node)] and reader.args[1:2] == node.args[1:2]
        return is_opposite or _is_masked_again(reader)

    return all(
        short_name(choice) == "where"
        and _origin(x) in map(_origin, choice.all_input_nodes)
        and all(map(hides_it, _readers(choice)))
        for choice in _readers(node)
    )
