import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support.checkpoints import LLAMA, write_hf
from tests.support.file_server import serving
from tests.support.project import Project


@pytest.fixture(scope="session")
def first_build(tmp_path_factory):
    """One cold build of two variants, whose store later tests start from."""
    root = tmp_path_factory.mktemp("first-build")
    sources = {
        "plain": write_hf(root / "sources" / "plain"),
        "instruct": write_hf(root / "sources" / "instruct", replace(LLAMA, seed=1), chat=True),
    }
    (sources["plain"] / "LICENSE").write_text("Use it well.\n")
    project = Project(root / "project", root / "cache").configure(sources)
    outcome = project.build()
    return SimpleNamespace(project=project, outcome=outcome, results=project.results(), root=root)


@pytest.fixture
def sources(first_build, tmp_path):
    copy = shutil.copytree(first_build.root / "sources", tmp_path / "sources")
    return {name: copy / name for name in ("plain", "instruct")}


@pytest.fixture
def project(first_build, sources, tmp_path):
    """An empty folder with the first build's config, and a copy of its warm store."""
    cache = tmp_path / "cache"
    shutil.copytree(first_build.project.cache, cache, ignore=shutil.ignore_patterns("projects"))
    return Project(tmp_path / "project", cache).configure(sources)


@pytest.fixture
def forget():
    """Makes a store lose the entries of some steps."""
    from llamake.store.audit import read_records
    from llamake.store.folder import StoreFolder

    def forget(cache, *steps):
        folder = StoreFolder(cache)
        for key, record in read_records(folder).items():
            if record.step.startswith(steps):
                (folder.records / key).unlink()
        kept = {b.digest for r in read_records(folder).values() for b in r.outputs.values()}
        for file in folder.objects.iterdir():
            if file.name not in kept:
                file.unlink()

    return forget


@pytest.fixture
def server(sources):
    with serving(sources["plain"]) as server:
        yield server
