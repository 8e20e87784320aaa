"""`same-padding`: makes "same" padding explicit, in the form that the target runs best."""

NEEDS_FIXED_SIZE = "XNNPACK takes slices only of a fixed size; export with one"


def split_padding(total: int, *, extra_first: bool = False) -> tuple[int, int]:
    """Divide padding into before and after. An odd element goes last, as in torch and SAME_UPPER."""
    smaller = total // 2
    return (total - smaller, smaller) if extra_first else (smaller, total - smaller)
