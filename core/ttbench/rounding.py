"""Rounding whole numbers up, exactly: a float would lose the low digits of a large size."""


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, step: int) -> int:
    return ceil_div(number, step) * step
