import ast

import pytest

from llamake.export.convert import CONVERT
from llamake.locations import ENGINE_DIR, PACKAGE_DIR
from llamake.pipeline.steps.export import QUANTIZER_SOURCES
from llamake.store.code import PLUMBING, code_digests, engine_digests, tool_versions

STEPS = sorted(file.stem for file in PACKAGE_DIR.glob("pipeline/steps/[!_]*.py"))


def imported_files(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = getattr(node, "module", None)
            modules = (
                [base, *(f"{base}.{a.name}" for a in node.names)]
                if base
                else [a.name for a in node.names]
            )
            for module in modules:
                name = module.removeprefix("llamake.").replace(".", "/") + ".py"
                if (
                    module.startswith("llamake.")
                    and not PLUMBING.match(module)
                    and (PACKAGE_DIR / name).exists()
                ):
                    yield name


@pytest.mark.parametrize("step", STEPS)
def test_the_scan_finds_every_import_that_pythons_parser_finds(step):
    covered = code_digests(f"llamake.pipeline.steps.{step}")
    assert f"pipeline/steps/{step}.py" in covered
    for name in covered:
        assert set(imported_files(PACKAGE_DIR / name)) <= set(covered), name


def test_an_exports_key_is_narrow_and_covers_the_quantizer():
    covered = code_digests("llamake.pipeline.steps.export")
    assert {"checkpoint/pickle_index.py", "export/stream.py", "tokenizer/gguf.py"} <= set(covered)
    assert not [
        name for name in covered if name.startswith(("runtime/", "verify/", "store/", "cli/"))
    ]
    sources = {f"engine/{file.relative_to(ENGINE_DIR)}" for file in CONVERT.files()}
    assert set(engine_digests(QUANTIZER_SOURCES)) == sources


def test_tool_versions_are_the_installed_ones():
    from importlib.metadata import version

    names = ("torch", "gguf", "jinja2", "huggingface_hub")
    assert tool_versions(*names) == {name: version(name) for name in names}
