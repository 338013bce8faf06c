import json

import numpy as np
import pytest

from llamake.checkpoint.model import Overrides
from llamake.checkpoint.reader import open_checkpoint
from llamake.errors import LlamakeError

ABSENT = object()


def edit_json(path, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: v for key, v in content.items() if v is not ABSENT}))


def assert_same_tensors(first, second):
    assert list(first.tensors) == list(second.tensors)
    for name, tensor in first.tensors.items():
        np.testing.assert_array_equal(tensor.read(), second.tensors[name].read(), err_msg=name)


def assert_refused(path, pattern, **overrides):
    with pytest.raises(LlamakeError, match=pattern):
        open_checkpoint(path, Overrides(**overrides)).vocabulary  # noqa: B018
