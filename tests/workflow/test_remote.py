import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import fsspec
import pytest

from tests.support.file_server import REPO, use_as_hub
from tests.support.project import Project

SECRET = "s3cr3t-key"
SERVICES = ("master", "volume", "filer", "s3")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory, program):
    folder, ports = tmp_path_factory.mktemp("s3"), free_ports(2 * len(SERVICES))
    credentials = [{"accessKey": "tests", "secretKey": SECRET}]
    identity = {
        "name": "tests",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
    command += ["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=100"]
    for service, port, grpc in zip(SERVICES, ports[::2], ports[1::2], strict=True):
        command += [f"-{service}.port={port}", f"-{service}.port.grpc={grpc}"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", ports[-2])) == 0:
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{ports[-2]}"
    finally:
        process.kill()
        process.wait()


def s3_environment(endpoint, secret=SECRET):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Remote:
    def __init__(self, filesystem, root, environment):
        self.filesystem, self.root, self.environment = filesystem, root, environment

    def records(self):
        found = self.filesystem.find(f"{self.root}/v1/records")
        return [json.loads(self.filesystem.cat_file(path)) for path in found]


@pytest.fixture
def folder_remote(tmp_path):
    root = str(tmp_path / "remote")
    return Remote(fsspec.filesystem("file"), root, {"LLAMAKE_REMOTE_CACHE": root})


@pytest.fixture
def s3_remote(s3_endpoint):
    options = {"key": "tests", "secret": SECRET, "use_listings_cache": False}
    filesystem = fsspec.filesystem("s3", endpoint_url=s3_endpoint, **options)
    filesystem.mkdir("team")
    environment = s3_environment(s3_endpoint) | {"LLAMAKE_REMOTE_CACHE": "s3://team/llamake"}
    return Remote(filesystem, "team/llamake", environment)


@pytest.mark.parametrize("kind", ["folder_remote", "s3_remote"])
def test_another_machine_builds_and_downloads_nothing(
    project, server, tmp_path, forget, request, kind
):
    remote = request.getfixturevalue(kind)
    variants = {"plain": {"hub": REPO, "revision": server.commit}}

    def machine(name, **settings):
        """It has compiled its own code, and has nothing else."""
        other = Project(
            tmp_path / name,
            shutil.copytree(project.cache, tmp_path / f"{name}-cache", symlinks=True),
        )
        forget(other.cache, "download", "inspect", "tokenizer", "reference", "export", "smoke")
        other.environment |= remote.environment
        use_as_hub(other, server)
        return other.configure(variants, **settings)

    use_as_hub(project, server)
    project.environment |= remote.environment
    project.configure(variants).build()
    assert not remote.records(), "pushing is opt-in"
    project.configure(variants, push=True).build()
    assert not any(record["step"].startswith("compile") for record in remote.records())

    server.downloads.clear()
    second = machine("second")
    assert not second.build().built and not server.downloads
    assert second.results() == project.results()
    assert SECRET.encode() not in second.all_that_was_written_down()

    damaged = f"{remote.root}/v1/objects/{project.result('model.q8_0.gguf').resolve().name}"
    remote.filesystem.pipe_file(damaged, bytes(remote.filesystem.size(damaged)))
    third = machine("third", push=True)
    outcome = third.build()
    assert outcome.built == {"plain: export q8_0.gguf"} and "damaged object" in outcome.text
    assert third.results() == project.results()
    assert remote.filesystem.cat_file(damaged) == project.result("model.q8_0.gguf").read_bytes()


def test_a_failed_build_pushes_nothing(project, sources, folder_remote):
    strict = {"path": sources["instruct"], "smoke": {"limits": {"q8_0": {"max_kl": 0}}}}
    project.environment |= folder_remote.environment
    project.configure(sources | {"instruct": strict}, push=True).fail("all", "--keep-going")
    assert project.result("manifest.json").exists() and not folder_remote.records()


@pytest.mark.parametrize("fault", ["silent", "wrong key"])
def test_an_unusable_remote_costs_a_warning(project, sources, first_build, forget, request, fault):
    forget(project.cache, "export q8_0")
    project.configure(sources, remote_cache="s3://team/llamake?token=s3cr3t", push=True)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        endpoint = endpoint if fault == "silent" else request.getfixturevalue("s3_endpoint")
        project.environment |= s3_environment(endpoint, "s3cr3t-but-wrong")
        text = project.build().text
    assert "Warning: the remote cache s3://team/llamake cannot be used" in text
    assert project.results() == first_build.results
    assert "s3cr3t" not in text and b"s3cr3t" not in project.all_that_was_written_down()
