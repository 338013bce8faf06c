"""Verifies Meta's MD5 checklist, beside the exports and once for given content."""

from llamake.checkpoint.files import checkpoint_files
from llamake.machine import usable_cores
from llamake.pipeline.job import Job
from llamake.pipeline.source import CHECKLISTS, SETTING_ROLE, Source, unchanged_root
from llamake.progress import progress
from llamake.store.code import code_digests
from llamake.store.records import Recipe
from llamake.store.store import Staging


def run(job: Job) -> None:
    source = Source.read(job.variant)
    if not job.variant.verify_checklist or source.files.keys().isdisjoint(CHECKLISTS):
        return

    def build(staging: Staging) -> None:
        from concurrent.futures import ThreadPoolExecutor

        from llamake.checkpoint.checklist import read_checklist, verify_file

        with unchanged_root(job, source) as root:
            files, md5s = checkpoint_files(root), read_checklist(root)
            total = sum(files[name].stat().st_size for name in md5s)
            with (
                progress(f"{job.variant.label}: checklist", total) as advance,
                ThreadPoolExecutor(usable_cores()) as pool,
            ):
                list(pool.map(lambda name: verify_file(files[name], md5s[name], advance), md5s))

    inputs = {role: d for role, d in source.files.items() if not role.startswith(SETTING_ROLE)}
    job.obtain(
        Recipe("checklist", code_digests("llamake.checkpoint.checklist"), inputs, {}, {}), build
    )
