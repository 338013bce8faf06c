import os
import random
import time

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from llamake.cli.main import main
from llamake.store import locks
from llamake.store.garbage import collect
from llamake.store.records import Blob, Recipe, Record, parse_record
from llamake.store.remote import redact
from llamake.store.store import Store
from tests.support.project import overwrite

DAY = 86400


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLAMAKE_CACHE", str(tmp_path / "cache"))
    return Store()


def put(store, name, content=None, days_ago=0):
    content = content or name.encode() * 1000
    recipe = Recipe(name, {}, {}, {}, {})
    entry = store.obtain(recipe, lambda staging: staging.output("file").write_bytes(content))
    os.utime(store.writable.records / recipe.key, (0, time.time() - days_ago * DAY))
    return entry


def steps_left(store):
    return "".join(
        sorted(store.writable.read_record(f.name).step for f in store.writable.records.iterdir())
    )


def cache(*arguments):
    return CliRunner().invoke(main, ["cache", *arguments])


def test_a_failed_build_leaves_nothing(store):
    def build(staging):
        staging.output("file").write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.obtain(Recipe("a", {}, {}, {}, {}), build)
    assert not [*store.writable.staging.glob("*"), *store.writable.records.glob("*")]


names = st.dictionaries(st.text(max_size=2), st.text(max_size=2), max_size=2)
recipes = st.builds(Recipe, st.text(max_size=1), names, names, names, names)


@given(recipes, recipes)
def test_keys_are_equal_only_for_equal_recipes(first, second):
    assert (first.key == second.key) == (first == second)
    assert first._replace(inputs=dict(reversed(first.inputs.items()))).key == first.key


def test_a_record_that_differs_in_any_way_is_a_miss():
    record = Record("1" * 64, "step", {"file": Blob("a" * 64, 5)}, {"seconds": 1.5})
    content, rng = record.to_bytes(), random.Random(0)
    assert parse_record(record.key, content) == record
    assert parse_record("2" * 64, content) is None
    assert (
        parse_record(record.key, record._replace(outputs={"f": Blob("../x", 5)}).to_bytes()) is None
    )
    escaping = record._replace(outputs={"../x": record.outputs["file"]})
    assert parse_record(record.key, escaping.to_bytes()) is None
    for _ in range(3000):
        start = rng.randrange(len(content))
        junk = rng.choice([b"", b"[" * 5000, b"9" * 5000, b"null", rng.randbytes(2)])
        mutant = content[:start] + junk + content[start + rng.randrange(8) :]
        assert mutant == content or parse_record(record.key, mutant) is None


def test_a_digest_is_remembered_until_the_content_changes(store, tmp_path):
    file = tmp_path / "file"
    file.write_bytes(b"one")
    time.sleep(0.05)
    first = store.memo.digest(file)
    assert store.memo.recall(file) == first
    overwrite(file, b"two")
    assert store.memo.recall(file) is None and store.memo.digest(file) != first


def test_gc_by_size_drops_the_least_recently_used_and_a_dry_run_nothing(store):
    for days, name in enumerate("abc"):
        put(store, name, days_ago=days)
    assert "would drop c" in cache("gc", "--max-size", "2kB", "--dry-run").output
    assert steps_left(store) == "abc"
    put(store, "c")
    assert "Freed 1.0 kB" in cache("gc", "--max-size", "2kB").output
    assert steps_left(store) == "ac"


def test_gc_by_age_keeps_an_object_that_a_newer_entry_shares(store):
    put(store, "a", b"same", days_ago=9)
    newer = put(store, "b", b"same", days_ago=6)
    cache("gc", "--max-age", "1w")
    assert steps_left(store) == "b" and newer.path("file").exists()


def test_gc_keeps_what_is_linked_or_in_use(store, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/link").symlink_to(put(store, "a", days_ago=9).path("file"))
    store.register(tmp_path / "results")
    used = put(store, "b", days_ago=9)
    put(store, "c", days_ago=9)
    with locks.locked(store.writable.leases / "build"):
        store.lookup(used.record.key)
        collect(store.writable, 0, None, dry_run=False)
    assert steps_left(store) == "ab"
    collect(store.writable, 0, None, dry_run=False)
    assert steps_left(store) == "a" and (tmp_path / "results/link").exists()


def test_gc_clears_a_killed_jobs_files_but_not_a_live_ones(store):
    for key in ("killed", "live"):
        (store.writable.staging / key).mkdir(parents=True)
        (store.writable.staging / key / "model").write_bytes(bytes(2000))
    with locks.locked(store.writable.locks / "live"):
        assert "Freed 2.0 kB" in cache("gc").output
    assert [folder.name for folder in store.writable.staging.iterdir()] == ["live"]


def test_verify_finds_rot_that_no_timestamp_shows(store):
    from llamake.store.digests import signature

    entry = put(store, "a")
    put(store, "b")
    assert cache("verify").exit_code == 0
    assert "2.0 kB in 2 objects" in cache("info").output
    overwrite(entry.path("file"), b"rot")
    store.memo.remember(entry.path("file"), signature(entry.path("file")), entry.path("file").name)
    result = cache("verify")
    assert result.exit_code == 1 and entry.path("file").name in result.output
    assert put(store, "a").origin == "built" and cache("verify").exit_code == 0


@pytest.mark.parametrize("limit", ["--max-size=lots", "--max-size=-1", "--max-age=3m"])
def test_an_unclear_limit_is_refused(store, limit):
    assert "is not understood" in cache("gc", limit).output


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:s3/cr@t@host/x",
        "s3://host/x?key=secret",
        "s3://host/x#secret",
        "s3://key:secret?x@host",
        "s3://host/x?a=b@secret",
    ],
)
def test_redaction(url):
    assert "secret" not in redact(url) and "key" not in redact(url) and "cr@" not in redact(url)
