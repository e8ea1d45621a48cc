"""The kinds of operators, by the names that ``operator_of`` gives."""


def _with_copies(names: str) -> set[str]:
    """The edge dialect calls a view by its name and ``_copy``."""
    return {name + suffix for name in names.split() for suffix in ("", "_copy")}


CASTS = {"to", "_to_copy", "_to_dim_order_copy"}
COPIES = _with_copies("alias clone _clone_dim_order contiguous detach lift_fresh")
RESHAPES = _with_copies(
    "flatten ravel reshape reshape_as squeeze unflatten unsqueeze view view_as _unsafe_view"
)
# The result has only elements of the first operand, at positions that the sizes alone decide.
MOVES = COPIES | RESHAPES | _with_copies("expand flip narrow permute repeat roll select slice t transpose")
SPLITS = _with_copies("chunk split split_with_sizes unbind")
JOINS = {"cat", "stack"}
PADS = {"constant_pad_nd", "pad"}
# The result has only elements of the first operand, at positions that the data decide.
PICKS = {"amax", "amin", "gather", "index", "index_select"}
COMPARISONS = {"eq", "ge", "gt", "le", "lt", "ne"}
ARITHMETIC = {"add", "div", "mul", "sub"}
BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "__lshift__", "__rshift__"}
SUMS = {"add", "rsub", "sub"}
DIVISIONS = {"div", "floor_divide", "fmod", "remainder"}
CONVOLUTIONS = {f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}
# Each operator that makes a tensor of one number, with the name of that argument.
FILLS = {"full": "fill_value", "full_like": "fill_value", "scalar_tensor": "s"}
