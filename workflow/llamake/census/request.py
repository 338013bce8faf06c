"""Decides, by content, whether results/ops/ is up to date. The Snakefile imports this."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from llamake.errors import LlamakeError
from llamake.files import read_json, write_file
from llamake.locations import PACKAGE_DIR, RESULTS_DIR, STATE_DIR
from llamake.pipeline.config import Config
from llamake.pipeline.job import project_receipt
from llamake.pipeline.reconcile import source_signatures
from llamake.pipeline.variant import Variant
from llamake.store.code import code_digests, tool_versions
from llamake.store.digests import digest_bytes, hash_file, signature

OPS_DIR = RESULTS_DIR / "ops"
OUTPUTS = [OPS_DIR / f"operators.{kind}" for kind in ("txt", "json", "html")]
CENSUS_REQUEST = STATE_DIR / "census" / "request.json"


def reconcile_census(config: Config) -> None:
    """Rewrites the request if the census is stale, which makes Snakemake run it again."""
    variants = [variant._asdict() for variant in config.variants]
    # YAML has dates, which JSON lacks.
    request = json.loads(
        json.dumps({"variants": variants, "ops": config.ops, "push": config.push}, default=str)
    )
    if not _is_up_to_date(request):
        content = {"request": request, "generation": os.urandom(8).hex()}
        write_file(CENSUS_REQUEST, json.dumps(content).encode())


def fingerprint(request: dict[str, Any]) -> str:
    """Of the request, and of all the files and software that its outcome depends on."""
    variants = [Variant(**variant) for variant in request["variants"]]
    listed = request["ops"].get("models", {}).values()
    folders = [model_folder(model["path"]) for model in listed if "path" in model]
    files = [file for each in folders for file in (*each.glob("config.json"), *each.glob("*.py"))]
    shipped = [PACKAGE_DIR / "census" / name for name in ("survey.yaml", "page.html.jinja")]
    parts = [
        request,
        [source_signatures(variant) for variant in variants],
        [variant.source_file.exists() for variant in variants if variant.urls],
        {str(file): signature(file) for file in files if file.exists()},
        code_digests("llamake.census.stage") | {file.name: hash_file(file) for file in shipped},
        tool_versions("torch", "transformers"),
    ]
    return digest_bytes(json.dumps(parts, sort_keys=True).encode())


def model_folder(path: str) -> Path:
    given = Path(path).expanduser().absolute()
    return given.parent if given.name == "config.json" else given


def _is_up_to_date(request: dict[str, Any]) -> bool:
    with suppress(LlamakeError, OSError, KeyError, TypeError):  # no state yet, or a damaged one
        if read_json(CENSUS_REQUEST)["request"] != request:
            return False
        if not any(file.exists() for file in OUTPUTS):
            return True  # so a project that takes no census pays nothing for it
        outcome = {"fingerprint": fingerprint(request)} | {f.name: hash_file(f) for f in OUTPUTS}
        return bool(read_json(project_receipt("census"))["result"] == outcome)
    return False
