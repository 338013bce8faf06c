"""`llamake cache`: inspect, check and shrink the store."""

import re
from collections.abc import Mapping
from typing import Any

import click

from llamake.errors import LlamakeError
from llamake.locations import RESULTS_DIR, STATE_DIR
from llamake.pipeline.config import configured_cache
from llamake.progress import format_size
from llamake.store.audit import object_sizes, remove_damage, usage_by_step
from llamake.store.folder import StoreFolder
from llamake.store.garbage import collect, linked_digests
from llamake.store.store import Store

SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
AGE_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "": 86400, "w": 7 * 86400}


class Quantity(click.ParamType):  # type: ignore[type-arg]  # generic only in newer clicks
    def __init__(self, name: str, units: Mapping[str, int], examples: str) -> None:
        self.name, self.units, self.examples = name, units, examples

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([a-z]*)", str(value).strip().lower())
        if not match or match[2] not in self.units:
            self.fail(f"{value!r} is not understood. Write it like {self.examples}.", param, ctx)
        return round(float(match[1]) * self.units[match[2]])


@click.group()
def command() -> None:
    """Inspect, check and shrink the store."""


@command.command()
def info() -> None:
    """Show the store's place, size and contents."""
    folder = StoreFolder(configured_cache())
    sizes, projects = object_sizes(folder), linked_digests(folder)
    linked = sum(sizes.get(digest, 0) for digest in set().union(*projects.values()))
    click.echo(f"{folder.root}: {format_size(sum(sizes.values()))} in {len(sizes)} objects")
    click.echo(f"Linked by projects: {format_size(linked)}")
    for project in sorted(project for project, digests in projects.items() if digests):
        click.echo(f"  {project}")
    click.echo(f"\n{'Step':<20}{'Entries':>8}{'Size':>11}")
    for step, (count, size) in usage_by_step(folder).items():
        click.echo(f"{step:<20}{count:>8}{format_size(size):>11}")


@command.command()
def verify() -> None:
    """Hash every object again. Removes what is damaged, and then exits with 1."""
    folder, faults = StoreFolder(configured_cache()), 0
    for fault in remove_damage(folder):
        click.echo(fault)
        faults += 1
    if faults:
        raise LlamakeError(f"{folder.root} had {faults} faults. The next build makes those anew.")
    click.echo(f"{folder.root}: all {len(object_sizes(folder))} objects are intact.")


@command.command()
@click.option(
    "--max-size",
    type=Quantity("size", SIZE_UNITS, "0, 500MB or 20GiB"),
    help="Drop the least recently used entries until the store is this small.",
)
@click.option(
    "--max-age",
    type=Quantity("age", AGE_UNITS, "90min, 12h, 30d or 4w"),
    help="Drop entries that have not been used for this long. A bare number is days.",
)
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would go.")
def gc(max_size: int | None, max_age: int | None, dry_run: bool) -> None:
    """Free space. Keeps what a project links to or a running build uses.

    Without a limit, this clears only what killed jobs left behind.
    """
    store = Store(configured_cache())
    if len(store.folders) > 1:
        raise LlamakeError(f"{store.folders[-1].root} is read-only. Run this as its owner.")
    if STATE_DIR.is_dir():  # this project may have been moved here since its last build
        store.register(RESULTS_DIR)
    collected = collect(store.writable, max_size, max_age, dry_run)
    for record in collected.entries:
        size = format_size(sum(blob.size for blob in record.outputs.values()))
        click.echo(f"{'would drop' if dry_run else 'dropped'} {record.step} ({size})")
    click.echo(
        f"{'Would free' if dry_run else 'Freed'} {format_size(collected.freed_bytes)}; "
        f"{format_size(collected.kept_bytes)} remain."
    )
