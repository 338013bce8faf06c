"""The process in which a chat template runs: JSON request on stdin, JSON reply on stdout.

Jinja's sandbox keeps a template from the system, but not from time or memory: `'x' * 10**10` is
allowed in it. So it runs here, under the kernel's limits. The environment is transformers'.
"""

import contextlib
import json
import resource
import sys
import time
from typing import Any, NoReturn

CPU_SECONDS = 3
MEMORY_BYTES = 1 << 30
MAX_GROWTH = 1 << 22  # characters that a template may add to its input


def _environment() -> Any:
    import jinja2
    from jinja2.ext import Extension, loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """{% generation %} marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda layout: time.strftime(layout)
    return environment


def _limit(which: int, amount: int) -> None:
    with contextlib.suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(which, (amount, amount))


def main() -> None:
    _limit(resource.RLIMIT_CPU, CPU_SECONDS)
    _limit(resource.RLIMIT_AS, MEMORY_BYTES)
    _limit(resource.RLIMIT_CORE, 0)
    environment = _environment()
    raw = sys.stdin.buffer.read()
    request = json.loads(raw)
    try:
        text = environment.from_string(request["template"]).render(request["variables"])
        if len(text) > 2 * len(raw) + MAX_GROWTH:
            raise ValueError(f"it wrote {len(text)} characters")
        reply = {"text": text}
    except MemoryError:
        reply = {"error": f"it needs more than {MEMORY_BYTES >> 30} GB of memory"}
    except Exception as error:
        reply = {"error": str(error)[:500]}
    json.dump(reply, sys.stdout)


if __name__ == "__main__":
    main()
