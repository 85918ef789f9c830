"""The op table, with a file for each family. `support.cases` says what a case means."""

from op_table import (
    convolution,
    creation,
    elementwise,
    indexing,
    layers,
    pooling,
    products,
    reductions,
    views,
)

FAMILIES = [elementwise, reductions, views, indexing, creation, products, convolution, pooling, layers]
CASES = [case for family in FAMILIES for case in family.CASES]
