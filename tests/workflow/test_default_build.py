import json

import pytest

from tests.support.project import Project


@pytest.mark.real
def test_an_empty_folder_gets_smollm2_from_the_hub_and_it_converses(tmp_path):
    project = Project(tmp_path / "project", tmp_path / "cache")
    project.llamake("build", "--cores", "8", "all")
    manifest = json.loads(project.result("manifest.json", "plain", "smollm2-135m").read_text())
    assert manifest["source"]["revision"] == "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"

    project.environment["HF_HUB_OFFLINE"] = "1"
    assert project.build("build", "all", llamake=True).is_no_op
    model = project.result("model.q8_0.gguf", "instruct", "smollm2-135m")
    question = "What is the capital of France?"
    assert "Paris" in project.llamake("run", model, "-m", "chat", "-t", "0", "-i", question)
