"""Some of the page's operators as plain loops, with their gradients."""

import struct
from collections.abc import Callable
from itertools import accumulate

Row = list[float]
# A row's output, and its gradient if the output is its own upstream gradient.
Loop = Callable[[Row], tuple[Row, Row]]


def single(value: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", value))[0]
    return rounded


def suffix_sums(row: Row) -> Row:
    return list(accumulate(reversed(row)))[::-1]


def cumsum(row: Row) -> tuple[Row, Row]:
    sums = list(accumulate(row))
    return sums, suffix_sums(sums)


def linear_recurrence(row: Row) -> tuple[Row, Row]:
    states = list(accumulate(row, lambda state, x: x / 2 * state + x, initial=0.0))
    gradient, carried = [], 0.0
    for step in reversed(range(len(row))):
        carried += states[step + 1]
        gradient.append(carried * (1 + states[step] / 2))
        carried *= row[step] / 2
    return states[1:], gradient[::-1]


def indices(row: Row) -> list[int]:
    return [step * 3 % 7 for step in range(len(row))]


def added_at_indices(table: Row, values: Row) -> Row:
    table = table.copy()
    for index, value in zip(indices(values), values):
        table[index] += value
    return table


def gather(row: Row) -> tuple[Row, Row]:
    read = [row[index] for index in indices(row)]
    return read, added_at_indices([0.0] * len(row), read)


def index_add(row: Row) -> tuple[Row, Row]:
    sums = added_at_indices(row, row)
    return sums, [own + sums[index] for own, index in zip(sums, indices(row))]


def select(row: Row) -> tuple[Row, Row]:
    return row[-1:], [0.0] * (len(row) - 1) + row[-1:]


LOOPS: dict[str, Loop] = {
    "cumsum": cumsum,
    "associative_scan": cumsum,
    "linear_recurrence": linear_recurrence,
    "select": select,
    "gather": gather,
    "index_select": gather,
    "index_add": index_add,
}
FIXED_ORDER = ["cumsum", "select", "gather", "index_select", "index_add"]
