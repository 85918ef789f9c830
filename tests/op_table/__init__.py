"""The op table, with a file for each family. `support.cases` says what a case means."""

from op_table import (
    composed,
    convolution,
    creation,
    elementwise,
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
FAMILIES += [composed, ordering, recurrence, resizing]
CASES = [case for family in FAMILIES for case in family.CASES]
