"""The C library that compares stored tensors with their source."""

from llamake.native import Unit

COMPARE = Unit("compare", "compare.h", ("compare.[ch]",), flags=("-fopenmp-simd",))
