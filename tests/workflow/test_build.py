import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from blake3 import blake3

import llamake
from tests.support.checkpoints import FAMILIES, LLAMA, write_hf, write_meta
from tests.support.project import Project, overwrite

FILES = {
    *("model.f32.gguf", "model.q8_0.gguf", "tokenizer.gguf", "tokenizer.bin"),
    *("smoke/f32.gguf.json", "smoke/q8_0.gguf.json", "manifest.json"),
}


def test_all_gives_the_promised_files_and_a_manifest_of_them(first_build):
    assert set(first_build.results) == {
        f"tiny/{v}/{f}" for v in ("plain", "instruct") for f in FILES
    }
    manifest = json.loads(first_build.results["tiny/plain/manifest.json"])
    assert set(manifest["artifacts"]) == FILES - {"manifest.json"}
    for name, artifact in manifest["artifacts"].items():
        content = first_build.results[f"tiny/plain/{name}"]
        assert (artifact["blake3"], artifact["size"]) == (blake3(content).hexdigest(), len(content))
    weights = (first_build.root / "sources/plain/model.safetensors").read_bytes()
    assert manifest["source"]["blake3"]["model.safetensors"] == blake3(weights).hexdigest()
    assert str(first_build.root) not in json.dumps(manifest)


def test_the_closing_table_has_size_status_and_agreement(first_build):
    row = r"tiny/instruct/model\.q8_0\.gguf +\d+\.\d [kM]B +built +KL \d\.\de-\d+, top-1 \d+%"
    assert re.search(row, first_build.outcome.text)


def test_a_second_run_is_a_no_op(project):
    assert re.search(r"model\.f32\.gguf .* cached", project.build().text)
    assert project.build().is_no_op


def test_the_scheduler_sleeps_while_jobs_wait_for_a_core(project):
    text = project.build("all", "--verbose").text
    assert 0 < text.count("Resources before job selection") <= 2 * text.count("Finished jobid")


def test_a_variant_builds_alone_even_if_the_others_source_is_absent(project, sources):
    shutil.rmtree(sources["instruct"])
    project.build("plain")
    assert set(project.results()) == {f"tiny/plain/{name}" for name in FILES}
    assert f"{sources['instruct']} does not exist" in project.fail("all")


def test_a_file_target_builds_that_file_with_its_smoke_test(project):
    project.build("results/tiny/plain/model.q8_0.gguf", "results/tiny/instruct/tokenizer.bin")
    assert set(project.results()) == {
        *("tiny/plain/model.q8_0.gguf", "tiny/plain/smoke/q8_0.gguf.json"),
        *("tiny/instruct/tokenizer.gguf", "tiny/instruct/tokenizer.bin"),
    }
    assert project.build("results/tiny/plain/model.q8_0.gguf").is_no_op
    assert "does not list q4_0.gguf" in project.fail("results/tiny/plain/model.q4_0.gguf")


def test_the_manifest_goes_only_when_a_file_beside_it_changes(project, sources):
    project.build("plain")
    project.build("results/tiny/plain/tokenizer.bin", "--forceall")
    assert project.result("manifest.json").exists()
    overwrite(sources["plain"] / "model.safetensors", b"\x80\x3f", -2)
    project.build("results/tiny/plain/model.q8_0.gguf")
    assert not project.result("manifest.json").exists()


def test_results_survive_a_dry_run_and_a_source_out_of_reach(project, sources, first_build):
    project.build()
    overwrite(sources["plain"] / "model.safetensors", b"\0\0", -2)
    assert "export_weights" in project.build("all", "--dry-run").text
    shutil.rmtree(sources["plain"])
    project.fail()
    assert project.results() == first_build.results


def test_a_dropped_export_leaves_results_but_a_users_file_stays(project, sources):
    project.build("plain")
    project.result("notes.txt").write_text("mine")
    project.configure(sources, exports=["q8_0.gguf"]).build("plain")
    assert not project.result("model.f32.gguf").is_symlink()
    assert "model.f32.gguf" not in project.result("manifest.json").read_text()
    assert project.result("notes.txt").read_text() == "mine"


def test_awkward_names_and_paths(project, sources, tmp_path, first_build):
    name = 'ü "$(touch x)" it\'s'
    source = sources["plain"].rename(tmp_path / f"{name} source")
    awkward = Project(tmp_path / f"{name} project", project.cache.rename(tmp_path / name))
    awkward.configure({name: f"../{source.name}"}, model=name).build(name)
    model = awkward.result("model.q8_0.gguf", name, name)
    assert model.read_bytes() == first_build.results["tiny/plain/model.q8_0.gguf"]
    assert not list(tmp_path.rglob("x"))


def test_configfile_replaces_the_default_models_with_the_target_on_either_side(project):
    (project.folder / "config.yaml").rename(project.folder / "mine.yaml")
    project.llamake("build", "--cores", "8", "--configfile", "mine.yaml", "plain")
    assert {name.split("/")[1] for name in project.results()} == {"plain"}
    project.llamake("build", "all", "--configfile", "mine.yaml")
    assert {name.split("/")[0] for name in project.results()} == {"tiny"}


def test_a_meta_folder_to_llama2c_files_with_its_checklist_checked_once(project, tmp_path):
    source = write_meta(tmp_path / "CodeLlama-Instruct", FAMILIES["codellama"], shards=2)
    outcome = project.configure({"plain": source}, exports=["q8_0.bin"]).build()
    assert "plain: checklist" in outcome.built
    assert "inferred context_length" in outcome.text and "theta" in outcome.text
    manifest = json.loads(project.result("manifest.json").read_text())
    assert "theta" in " ".join(manifest["artifacts"]["model.q8_0.bin"]["notes"])
    assert llamake.load(project.result("model.q8_0.bin")).core.architecture.rope_theta == 1e6

    source = source.rename(tmp_path / "renamed-chat")
    assert not project.configure({"plain": source}, exports=["q8_0.bin"]).build().built

    overwrite(source / "checklist.chk", b"0" * 32)
    shutil.rmtree(project.folder / "results")
    assert "consolidated.00.pth has the MD5" in project.fail()
    assert not project.results()
    waived = {"plain": {"path": source, "verify_checklist": False}}
    assert not project.configure(waived, exports=["q8_0.bin"]).build().built


def test_what_cannot_be_built_is_refused_before_any_export(project, tmp_path):
    source = write_hf(tmp_path / "qwen", FAMILIES["qwen2"])
    text = project.configure({"plain": source}, exports=["f32.gguf", "f32.bin"]).fail()
    assert "Remove f32.bin from `exports`" in text and "export f32.gguf" not in text


def test_the_doctor_knows_what_another_folder_has_cached(project, sources, tmp_path):
    project.build("plain")
    other = Project(tmp_path / "other", project.cache)
    other.configure({"plain": sources["plain"]}, exports=["q8_0.gguf", "q4_0.gguf"])
    artifacts = json.loads(other.llamake("doctor", "--json"))["artifacts"]
    assert [artifact["present"] for artifact in artifacts] == [True, False]


def test_a_missing_compiler_is_named_with_its_remedy(project):
    project.environment["CC"] = "no-such-compiler"
    assert "No C compiler was found" in project.fail()


@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        (
            "freq_base(architecture.rope_theta",
            "freq_base(10 * architecture.rope_theta",
            "constants",
        ),
        ("rms_eps(architecture.norm_eps", "rms_eps(10 * architecture.norm_eps", "constants"),
        ("checkpoint.tensors[name]", 'checkpoint.tensors[name.replace("_k", "_v")]', "tensors"),
    ],
    ids=["theta", "eps", "tensor"],
)
def test_a_faulty_exporter_fails_the_build_and_publishes_nothing(project, old, new, check):
    project.build("plain")
    project.edit_code("workflow/llamake/export/gguf.py", old, new)
    text = project.fail("plain", "--keep-going")
    assert re.search(rf"model\.f32\.gguf.*\n(.*\n)*.*\b{check}\b", text)
    assert set(project.results()) == {"tiny/plain/tokenizer.gguf", "tiny/plain/tokenizer.bin"}


def test_a_mismatched_tokenizer_fails_the_build(project, sources, tmp_path):
    other = write_meta(tmp_path / "other", replace(LLAMA, vocab_size=512)) / "tokenizer.model"
    text = project.configure({"plain": {"path": sources["plain"], "tokenizer": other}}).fail()
    assert "512" in text and "768" in text
    assert not project.results()


def test_a_limit_that_is_missed_withdraws_the_file_and_the_manifest(project, sources):
    project.build("plain")
    strict = {"path": sources["plain"], "smoke": {"limits": {"q8_0": {"max_kl": 1e-12}}}}
    assert "prefill" in project.configure({"plain": strict}).fail()
    assert not project.result("model.q8_0.gguf").is_symlink()
    assert not project.result("manifest.json").exists()


def test_dist_has_real_files_that_sha256sum_accepts(project, sources, program):
    def check():
        command = [program("sha256sum"), "--check", "--strict", "SHA256SUMS"]
        listed = subprocess.run(command, cwd=dist, capture_output=True, text=True, check=True)
        return {line.removesuffix(": OK") for line in listed.stdout.splitlines()}

    dist = project.folder / "dist/tiny/plain"
    assert "tiny/instruct has no licence file" in project.build("dist").text
    assert check() == FILES | {"LICENSE"}
    assert not any(file.is_symlink() for file in dist.rglob("*"))
    assert project.build("dist").is_no_op

    overwrite(dist / "model.f32.gguf", b"edit", 100)
    (sources["plain"] / "LICENSE").write_text("New terms.\n")
    project.build("dist")
    assert check() == FILES | {"LICENSE"}
    assert (dist / "LICENSE").read_text() == "New terms.\n"


def test_the_report_shows_prompts_and_names_as_text(project, sources):
    attack = "<script>alert(1)<script>"
    variant = {"path": sources["plain"], "smoke": {"prompts": [attack]}}
    project.configure({"<img src=x>": variant}, exports=["q8_0.gguf"]).build()
    page = (project.folder / ".llamake/variants/tiny/<img src=x>/report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page and "<img" not in page
    assert "<polyline" in page
    project.build("--report", "report.html")
    assert "Variants" in (project.folder / "report.html").read_text()
