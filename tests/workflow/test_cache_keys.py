"""A hit is always right, and what has not changed is a hit."""

import shutil

import pytest

from tests.support.project import Project, overwrite

EXPORTS = {"plain: export f32.gguf", "plain: export q8_0.gguf"}
SMOKE_TESTS = {"plain: smoke f32.gguf", "plain: smoke q8_0.gguf"}


def test_a_second_folder_with_copied_checkpoints_builds_nothing(project, first_build):
    assert not project.build().built
    assert project.results() == first_build.results


def test_variants_get_their_own_files(first_build):
    results = first_build.results
    assert results["tiny/plain/model.f32.gguf"] != results["tiny/instruct/model.f32.gguf"]


def test_deleted_results_and_state_build_nothing(project, first_build):
    project.build()
    for names in (["results"], ["results", ".snakemake"], ["results", ".snakemake", ".llamake"]):
        for name in names:
            shutil.rmtree(project.folder / name)
        assert not project.build().built
        assert project.results() == first_build.results


def test_a_renamed_checkpoint_and_a_readme_build_nothing(project, sources, tmp_path):
    project.build("plain")
    (sources["plain"] / "README.md").write_text("News")
    assert project.build("plain").is_no_op
    renamed = sources["plain"].rename(tmp_path / "another name")
    assert not project.configure({"plain": renamed}).build().built


@pytest.mark.parametrize("lost", [[], [".snakemake"], [".snakemake", ".llamake"]], ids=len)
def test_new_content_under_an_old_mtime_is_rebuilt(project, sources, first_build, lost):
    project.build()
    plain_link = project.result("model.f32.gguf").lstat()
    overwrite(sources["instruct"] / "model.safetensors", b"\x80\x3f", -2)
    for name in lost:
        shutil.rmtree(project.folder / name)
    outcome = project.build()
    assert "instruct: export f32.gguf" in outcome.built
    assert all(step.startswith("instruct") for step in outcome.built)
    name = "tiny/instruct/model.f32.gguf"
    assert project.results()[name] != first_build.results[name]
    if ".llamake" not in lost:
        assert project.result("model.f32.gguf").lstat().st_mtime_ns == plain_link.st_mtime_ns
        reason = "input model.safetensors changed"
        assert reason in outcome.text
        assert reason in (project.folder / "logs/tiny/instruct/export-f32.gguf.log").read_text()


def test_swapped_inputs_swap_the_results(project, sources, first_build, tmp_path):
    project.build()
    plain, instruct = (folder / "model.safetensors" for folder in sources.values())
    for old, new in ((plain, tmp_path / "x"), (instruct, plain), (tmp_path / "x", instruct)):
        old.rename(new)
    project.build()
    last_tensor = slice(-4096, None)
    for variant, other in (("plain", "instruct"), ("instruct", "plain")):
        expected = first_build.results[f"tiny/{other}/model.f32.gguf"][last_tensor]
        assert project.result("model.f32.gguf", variant).read_bytes()[last_tensor] == expected


def test_an_edited_import_exports_again(project):
    project.build("plain")
    project.edit_code("workflow/llamake/export/stream.py", "\nimport ", "\n# edited\nimport ")
    outcome = project.build("plain")
    assert outcome.built >= EXPORTS and "plain: reference" not in outcome.built
    assert "code export/stream.py changed" in outcome.text


def test_new_bytes_from_the_quantizer_are_smoke_tested_again(project):
    project.edit_code("engine/convert.c", "#include", "/* edited */\n#include")
    assert project.build("plain").built >= EXPORTS | SMOKE_TESTS


def test_a_tuned_kernel_exports_nothing(project):
    project.edit_code("engine/linear.c", "#include", "/* tuned */\n#include")
    assert project.build("plain").built == SMOKE_TESTS | {"compile core"}


def test_another_compiler_exports_nothing(project):
    project.environment["CC"] = "cc -DANOTHER"
    assert project.build("plain").built == {"compile core"}


def test_a_smoke_prompt_exports_nothing(project, sources):
    project.build("plain")
    changed = {"path": sources["plain"], "smoke": {"prompts": ["Hello"]}}
    outcome = project.configure({"plain": changed}).build()
    assert outcome.built == SMOKE_TESTS | {"plain: reference"}
    assert 'parameter prompts changed from null to ["Hello"]' in outcome.text


def test_settings_that_change_the_file_are_in_its_key(project, sources, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("A{{ messages[0].content }}")
    settings = {"path": sources["plain"], "chat": template, "exports": ["q8_0.gguf"]}
    project.configure({"plain": settings}).build()
    overwrite(template, b"B")
    project.build()
    assert b"B{{ messages" in project.result("model.q8_0.gguf").read_bytes()
    outcome = project.configure({"plain": settings | {"context_length": 128}}).build()
    assert "plain: export q8_0.gguf" in outcome.built
    assert "context_length changed from 256 to 128" in outcome.text


def test_bytes_depend_on_no_folder_or_thread_count(project, sources, first_build, forget, tmp_path):
    forget(project.cache, "export", "tokenizer")
    other = Project(tmp_path / "elsewhere", project.cache).configure(sources)
    other.environment["TZ"] = "Asia/Tokyo"
    assert other.build("plain", "--cores=1").built >= EXPORTS
    assert other.results().items() <= first_build.results.items()
    assert not any(file.stat().st_mode & 0o222 for file in project.cache.glob("v1/objects/*"))
