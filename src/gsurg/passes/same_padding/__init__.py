"""Makes "same" padding explicit, in the form that the target runs best."""


def split_padding(total: int, *, extra_first: bool = False) -> tuple[int, int]:
    """Before and after. An odd element goes to the end, as torch and SAME_UPPER have it."""
    smaller = total // 2
    return (total - smaller, smaller) if extra_first else (smaller, total - smaller)
