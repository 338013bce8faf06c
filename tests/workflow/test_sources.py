import json
import shutil

import pytest

from llamake.errors import LlamakeError
from llamake.sources.download import download
from tests.support.file_server import REPO, use_as_hub

WEIGHTS = "model.safetensors"
SECRET = "Signature=s3cr3t$x"


def has_plain_model(project, first_build):
    name = "tiny/plain/model.q8_0.gguf"
    return project.results()[name] == first_build.results[name]


def test_hub_takes_only_what_it_needs_and_records_the_commit(project, server, first_build):
    server.files |= {"README.md": b"A card", "pytorch_model.bin": b"twin", "model.onnx": b"other"}
    home = use_as_hub(project, server)
    project.configure({"plain": {"hub": REPO}}).build()
    assert has_plain_model(project, first_build)
    assert {name for name, _ in server.downloads}.isdisjoint(
        ["README.md", "pytorch_model.bin", "model.onnx"]
    )
    assert (
        json.loads(project.result("manifest.json").read_text())["source"]["revision"]
        == server.commit
    )

    project.build("dist")
    assert (project.folder / "dist/tiny/plain/LICENSE").read_bytes() == server.files["LICENSE"]

    server.shutdown()
    server.server_close()
    shutil.rmtree(home)
    shutil.rmtree(project.folder / "results")
    assert not project.build("dist", "--forceall").built


def test_offline_mode_uses_earlier_downloads_or_says_why_not(project, server, forget, first_build):
    use_as_hub(project, server)
    project.configure({"plain": {"hub": REPO, "revision": server.commit}})
    project.environment["HF_HUB_OFFLINE"] = "1"
    assert "HF_HUB_OFFLINE is set" in project.fail() and not server.downloads
    project.environment["HF_HUB_OFFLINE"] = "0"
    project.build()
    forget(project.cache, "download", "export")
    server.downloads.clear()
    project.environment["HF_HUB_OFFLINE"] = "1"
    project.build()
    assert has_plain_model(project, first_build) and not server.downloads


def test_gated_and_missing_repositories(project, server):
    use_as_hub(project, server)
    assert (
        "was not found on the hub" in project.configure({"plain": {"hub": "owner/absent"}}).fail()
    )
    assert (
        "no revision 'v9'" in project.configure({"plain": {"hub": REPO, "revision": "v9"}}).fail()
    )
    server.token = "hf_s3cr3t"
    assert "is gated" in project.configure({"plain": {"hub": REPO}}).fail()
    project.environment["HF_TOKEN"] = server.token
    project.build()
    assert b"s3cr3t" not in project.all_that_was_written_down()


def test_an_unsupported_model_is_refused_before_its_weights_download(project, server):
    config = json.loads(server.files["config.json"])
    config |= {"model_type": "gemma2", "architectures": ["Gemma2ForCausalLM"]}
    server.files["config.json"] = json.dumps(config).encode()
    use_as_hub(project, server)
    assert "gemma2" in project.configure({"plain": {"hub": REPO}}).fail().lower()
    assert WEIGHTS not in dict(server.downloads)


@pytest.mark.parametrize("kind", ["hub", "urls"])
def test_a_download_cut_short_resumes_in_the_next_run(project, server, first_build, kind):
    use_as_hub(project, server)
    project.configure({"plain": {"hub": REPO} if kind == "hub" else {"urls": server.links()}})
    server.faults[WEIGHTS] = ["cut", 404]
    project.fail()
    assert not project.results()
    server.downloads.clear()
    project.build()
    assert has_plain_model(project, first_build)
    assert dict(server.downloads)[WEIGHTS] > len(server.files[WEIGHTS]) // 3


def test_a_signed_links_query_is_written_down_nowhere(project, server):
    links = server.links(f"?{SECRET}")
    links[WEIGHTS]["url"] = f"{server.url}/{WEIGHTS}?${{SIGNATURE}}"
    project.configure({"plain": {"urls": links}})
    assert "${SIGNATURE}, which is not set" in project.fail()
    project.environment["SIGNATURE"] = SECRET
    server.faults[WEIGHTS] = ["cut", 403]
    shown = project.fail()
    assert "may have expired" in shown
    shown += (
        project.build("dist", "--printshellcmds").text
        + project.build("--report", "--configfile=config.yaml").text
    )
    shown += (project.folder / "report.html").read_text()
    assert "s3cr3t" not in shown and b"s3cr3t" not in project.all_that_was_written_down()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("held", [b"", b"not the start of it", b"x" * 2_000_000], ids=len)
def test_download_gets_past_cuts_errors_and_a_wrong_leftover(server, tmp_path, ranges, held):
    link, partial = server.links()[WEIGHTS], tmp_path / "partial"
    partial.write_bytes(held)
    server.ranges, server.faults[WEIGHTS] = ranges, ["cut", 503, "cut"]
    download(link["url"], partial, link["sha256"], WEIGHTS)
    assert partial.read_bytes() == server.files[WEIGHTS]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"other bytes", "has the SHA-256"), (b"<!doctype html><p>", "web page")]
)
def test_a_wrong_download_is_named_and_dropped(server, tmp_path, content, cause):
    link = server.links(f"?{SECRET}")[WEIGHTS]
    server.files[WEIGHTS] = content
    with pytest.raises(LlamakeError, match=cause) as refusal:
        download(link["url"], tmp_path / "partial", link["sha256"], WEIGHTS)
    assert "s3cr3t" not in str(refusal.value) and not (tmp_path / "partial").exists()
