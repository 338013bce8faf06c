"""The kernels behind scaled_dot_product_attention. Each device has its own, and any one will do."""

import re
from typing import Literal

_KERNEL = re.compile(r"aten\._scaled_dot_product_(flash|efficient|cudnn|fused)_attention")


def attention_role(operator: str) -> Literal["forward", "backward"] | None:
    if not _KERNEL.match(operator):
        return None
    return "backward" if "_backward" in operator else "forward"
