"""The installed package builds in an empty folder, with nothing of the checkout in reach."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support.project import CHECKOUT

PARTS = (
    "workflow",
    "engine",
    "rules",
    "envs",
    "profiles",
    "Snakefile",
    "config.yaml",
    "pyproject.toml",
    "README.md",
    ".gitignore",
)


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_llamake_builds(project, first_build, tmp_path, origin):
    source, environment = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for part in PARTS:
        (shutil.copytree if (CHECKOUT / part).is_dir() else shutil.copy)(
            CHECKOUT / part, source / part
        )
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)  # by way of the sdist
        (package,) = source.glob("dist/*.whl")
    else:
        run("git", "init", cwd=source)
        run("git", "add", ".", cwd=source)
        run(
            "git",
            "-c",
            "user.name=tests",
            "-c",
            "user.email=tests@localhost",
            "commit",
            "-m",
            "All",
            cwd=source,
        )
        package = f"git+file://{source}"

    # The new environment borrows the libraries, but not the .pth file that finds the checkout.
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin/python"
    run(
        python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package,
    )
    shutil.rmtree(source)

    project.program = [environment / "bin/llamake"]
    project.environment["PYTHONPATH"] = ""
    project.llamake("build", "--cores", "8", "all")
    assert (project.folder / ".llamake/python/llamake").readlink() == site / "llamake"
    assert project.results() == first_build.results
    assert project.llamake(
        "run", project.result("model.q8_0.gguf"), "-i", "Hello", "-n", "8"
    ).startswith("Hello")
