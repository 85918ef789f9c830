"""The op table, with a file for each family. `support.cases` says what a case means."""

from op_table import (
    composed,
    convolution,
    creation,
    elementwise,
    found,
    indexing,
    layers,
    ordering,
    pooling,
    products,
    recurrence,
    reductions,
    resizing,
    views,
)

FAMILIES = [elementwise, reductions, views, indexing, creation, products, convolution, pooling, layers]
FAMILIES += [composed, ordering, recurrence, resizing, found]
CASES = [case for family in FAMILIES for case in family.CASES]
