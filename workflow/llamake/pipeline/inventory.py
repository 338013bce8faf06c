"""What the store already holds of a variant, found without hashing or downloading anything."""

from pathlib import Path

from llamake.files import read_json
from llamake.pipeline.source import Source, setting_files, source_files
from llamake.pipeline.steps import describe, export, fetch
from llamake.pipeline.variant import Variant
from llamake.store.store import Store


def _known_digests(variant: Variant, store: Store) -> dict[str, str] | None:
    files = source_files(variant, Path(variant.path)) if variant.path else setting_files(variant)
    digests = {role: digest for role, file in files.items() if (digest := store.memo.recall(file))}
    if len(digests) < len(files):
        return None
    if variant.path:
        return digests
    entry = store.lookup(fetch.download_recipe(variant, fetch.known_commit(variant)).key)
    return digests | dict(read_json(entry.path(fetch.OUTPUT))) if entry else None


def cached_exports(variant: Variant, store: Store) -> set[str]:
    source = Source(None, _known_digests(variant, store) or {}, {})
    if not (entry := store.lookup(describe.recipe(variant, source).key)):
        return set()
    source = source._replace(description=read_json(entry.path(describe.OUTPUT)))
    keys = {name: export.recipe(source, name).key for name in variant.exports}
    return {name for name, key in keys.items() if store.lookup(key, rehash=False)}
