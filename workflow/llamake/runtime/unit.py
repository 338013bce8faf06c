"""The C sources of the inference core."""

from llamake.native import Unit

_STEMS = ("attention", "forward", "kernels", "linear", "pool", "sample", "state", "weights")

CORE = Unit(
    name="core",
    header="core.h",
    sources=("kernels/*.[ch]", *(f"{stem}.[ch]" for stem in _STEMS)),
    # A product that the compiler fused in one loop but not in another would round differently.
    flags=("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-ftree-vectorize"),
)
