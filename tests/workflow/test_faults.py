"""Each fault is caused for real. Afterwards the same command gives the same bytes."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

from llamake.store import locks
from tests.support.project import Project, overwrite

KILLS = int(os.environ.get("LLAMAKE_TEST_KILLS", "5"))
ALL_STEPS = ("inspect", "tokenizer", "reference", "export", "smoke")


def wait_for(process, text):
    for line in process.stdout:
        if text in line:
            return
    pytest.fail(f"the build never said {text!r}")


def reset(project):
    for name in ("results", ".snakemake", ".llamake"):
        shutil.rmtree(project.folder / name, ignore_errors=True)


def test_kill_9_at_random_moments(project, sources, first_build, forget):
    expected = {name: data for name, data in first_build.results.items() if "/plain/" in name}
    project.configure({"plain": sources["plain"]})
    forget(project.cache, *ALL_STEPS)
    started = time.monotonic()
    project.build()
    duration, moments, kills = time.monotonic() - started, random.Random(KILLS), 0
    while kills < KILLS:
        reset(project)
        forget(project.cache, *ALL_STEPS, *(["compile"] if moments.random() < 0.1 else []))
        for attempt in (1, 2):  # the second kill hits the recovery
            process = project.start("all")
            with suppress(subprocess.TimeoutExpired):
                process.wait(moments.uniform(0.05, 1) * duration / attempt)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            kills += project.finish(process).status == -signal.SIGKILL
            published = {n: data for n, data in project.results().items() if "/." not in n}
            assert published.items() <= expected.items()
            assert "tiny/plain/manifest.json" not in published or published == expected
        project.build()
        assert project.results() == expected
    project.llamake("cache", "gc")
    assert not list(project.cache.glob("v1/staging/*"))
    project.llamake("cache", "verify")


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)],
    ids=["ctrl-c", "only snakemake dies"],
)
def test_an_interrupted_build_goes_on(project, first_build, forget, send, number):
    forget(project.cache, "reference", "smoke")
    process = project.start("all")
    wait_for(process, ": reference (")
    send(process.pid, number)
    assert process.wait() != 0
    project.build()
    assert project.results() == first_build.results
    assert "Traceback" not in process.stdout.read()


def test_a_live_builds_lock_is_respected(project, first_build, forget):
    forget(project.cache, "reference", "smoke")
    live = project.start("all")
    wait_for(live, ": reference (")
    os.kill(live.pid, signal.SIGSTOP)
    try:
        assert "locked by a running build" in project.fail()
        project.build("all", "--dry-run")
    finally:
        os.kill(live.pid, signal.SIGCONT)
    assert project.finish(live).status == 0
    assert project.results() == first_build.results


def test_racing_builds_build_each_artifact_once(project, sources, first_build, forget, tmp_path):
    forget(project.cache, *ALL_STEPS)
    racers = [Project(tmp_path / name, project.cache).configure(sources) for name in "abc"]
    outcomes = [Project.finish(process) for process in [r.start("all") for r in racers]]
    assert [outcome.status for outcome in outcomes] == [0, 0, 0]
    built = sorted(step for outcome in outcomes for step in outcome.built)
    assert built == sorted(first_build.outcome.built - {"compile core"})
    assert all(racer.results() == first_build.results for racer in racers)


def _object(project):
    return project.result("model.q8_0.gguf").resolve()


def _record(project):
    return next(
        f for f in project.cache.glob("v1/records/*") if _object(project).name in f.read_text()
    )


def _replace_link(project, make):
    project.result("model.q8_0.gguf").unlink()
    make(project.result("model.q8_0.gguf"))


def _truncate(path):
    path.chmod(0o644)
    os.truncate(path, path.stat().st_size // 2)


DAMAGE = {
    "edited through its link": lambda p: overwrite(p.result("model.q8_0.gguf"), b"edit", -4),
    "truncated object": lambda p: _truncate(_object(p)),
    "deleted object": lambda p: _object(p).unlink(),
    "edited record": lambda p: overwrite(_record(p), b"0000", 20),
    "truncated record": lambda p: _truncate(_record(p)),
    "deleted record": lambda p: _record(p).unlink(),
    "result replaced": lambda p: _replace_link(p, lambda path: path.write_bytes(b"mine")),
    "link redirected": lambda p: _replace_link(p, lambda path: path.symlink_to("model.f32.gguf")),
    "tokenizer.bin deleted": lambda p: p.result("tokenizer.bin").unlink(),
    "edited manifest": lambda p: overwrite(p.result("manifest.json"), b"\t", 2),
    "damaged state": lambda p: [_truncate(f) for f in p.folder.glob(".llamake/variants/**/*.json")],
    "every object deleted": lambda p: shutil.rmtree(p.cache / "v1/objects"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_mended(project, first_build, damage):
    project.build("plain")
    expected = project.results()
    DAMAGE[damage](project)
    project.build("plain")
    assert project.results() == expected and expected.items() <= first_build.results.items()


def test_a_source_that_changes_during_an_export(project, sources, first_build, forget):
    """The exporter is held at its first use of the quantizer, with the source open."""
    from llamake import native
    from llamake.export.convert import CONVERT
    from llamake.store.store import Store

    forget(project.cache, "export f32", "compile convert")
    weights, target = sources["plain"] / "model.safetensors", "results/tiny/plain/model.f32.gguf"
    original = weights.read_bytes()
    key = native.recipe(CONVERT, Store(project.cache)).key
    lock = project.cache / "v1/locks" / key
    with locks.locked(lock):
        process = project.start(target)
        wait_for(process, "export f32.gguf (")
        while f":{lock.stat().st_ino} " not in _waiting_locks():
            time.sleep(0.01)
        overwrite(weights, b"\x80\x3f", -2)
    outcome = project.finish(process)
    assert outcome.status != 0 and "model.safetensors changed during the build" in outcome.text
    assert not project.results()
    weights.write_bytes(original)
    project.build(target)
    assert project.results().items() <= first_build.results.items()


def _waiting_locks():
    with open("/proc/locks") as table:  # noqa: PTH123
        return "".join(line for line in table if "->" in line)


@contextmanager
def mounted(project, *mount_arguments):
    """Run the project's builds in a mount namespace, and yield a way to run commands in it."""
    script = 'mount "$@" && echo ready && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *mount_arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("mounts are not allowed here")
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        project.wrapper = [*enter, "env", f"--chdir={project.folder}"]
        yield lambda *arguments: subprocess.run([*enter, *arguments], check=True)


def test_a_read_only_cache_serves_hits_and_the_rest_is_built(project, first_build, forget, program):
    program("unshare")
    forget(project.cache, "export q8_0")
    with mounted(project, "--bind", "-o", "ro", project.cache, project.cache):
        outcome = project.build()
        assert outcome.built == {"plain: export q8_0.gguf", "instruct: export q8_0.gguf"}
        assert project.build().is_no_op
    assert project.results() == first_build.results


def test_a_full_disk(project, first_build, forget, program, tmp_path):
    program("unshare")
    forget(project.cache, "export f32", "smoke f32")
    warm, disk = project.cache, tmp_path / "disk"
    disk.mkdir()
    project.cache = disk / "cache"
    with mounted(project, "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk) as run:

        def leave_free(size):
            run("sh", "-c", f"cd '{disk}'; cat /dev/zero > filler; truncate -s -{size} filler")

        run("cp", "-r", warm, project.cache)
        leave_free("3M")  # enough for either export, but not for both
        text = project.fail()
        assert "Not enough disk space for the exports" in text and "export f32.gguf (" not in text

        run("rm", disk / "filler")
        process = project.start("all")
        wait_for(process, "export f32.gguf (")
        os.killpg(process.pid, signal.SIGSTOP)
        leave_free("0")
        os.killpg(process.pid, signal.SIGCONT)
        outcome = project.finish(process)
        assert outcome.status != 0 and "Free some space" in outcome.text
        assert "Traceback" not in outcome.text

        run("rm", disk / "filler")
        project.build()
        run("cp", "-rL", project.folder / "results", tmp_path / "copied")
    project.folder = tmp_path / "after"
    shutil.copytree(tmp_path / "copied", project.folder / "results")
    assert project.results() == first_build.results


def test_gc_spares_linked_results_and_a_running_build(project, sources, first_build, tmp_path):
    project.build("plain")
    other = Project(tmp_path / "other", project.cache).configure(sources)
    live = other.start("instruct")
    wait_for(live, "Building DAG")
    os.killpg(live.pid, signal.SIGSTOP)
    collector = project.start("cache", "gc", "--max-size", "0", llamake=True)
    with suppress(subprocess.TimeoutExpired):
        collector.wait(5)  # longer only if the build was stopped in the midst of a look-up
    os.killpg(live.pid, signal.SIGCONT)
    assert project.finish(collector).status == other.finish(live).status == 0
    assert project.results() | other.results() == first_build.results

    shutil.rmtree(other.folder)
    project.llamake("cache", "gc", "--max-size", "0")
    linked = {f.resolve() for f in (project.folder / "results").rglob("*") if f.is_symlink()}
    assert set(project.cache.glob("v1/objects/*")) == linked
