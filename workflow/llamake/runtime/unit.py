"""The C sources of the inference core."""

from llamake.machine import cpuinfo
from llamake.native import Unit

_STEMS = ("attention", "forward", "kernels", "linear", "pool", "sample", "state", "weights")
# A product that the compiler fused in one loop but not in another would round differently.
FLAGS = ("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-ftree-vectorize")


def _omissions() -> list[str]:
    """The AVX-512 kernels are two fifths of the compiler's work, and of no use to many machines."""
    features = cpuinfo("flags").split()
    return ["-DWITHOUT_AVX512"] if features and "avx512_vnni" not in features else []


CORE = Unit(
    name="core",
    header="core.h",
    sources=("kernels/*.[ch]", *(f"{stem}.[ch]" for stem in _STEMS)),
    flags=(*FLAGS, *_omissions()),
)
