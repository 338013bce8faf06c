"""A folder in which the real workflow runs, as a user's would."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import yaml

CHECKOUT = Path(__file__).resolve().parents[2]


class Outcome(NamedTuple):
    status: int
    text: str  # all that the terminal showed

    @property
    def built(self):
        """The steps that missed the cache, such as "plain: export f32.gguf"."""
        found = re.findall(r"(?m)^[^/\n]+/([^:\n]+): ran ([^:]+):", self.text)
        steps = {f"{variant}: {step}" for variant, names in found for step in names.split(", ")}
        return steps | set(re.findall(r"(?m)^ran (compile core)", self.text))

    @property
    def is_no_op(self):
        return "Nothing to be done" in self.text and "Artifact" not in self.text


class Project:
    def __init__(self, folder, cache, checkout=CHECKOUT):
        self.folder, self.cache, self.checkout = folder, cache, checkout
        self.environment = {}
        self.program = [sys.executable, "-m", "llamake"]
        self.wrapper = []  # a command that the build runs under
        folder.mkdir(parents=True, exist_ok=True)

    def configure(self, variants, model="tiny", **settings):
        """A variant may be given as just its path."""
        variants = {n: v if isinstance(v, dict) else {"path": v} for n, v in variants.items()}
        config = json.dumps({"models": {model: variants}, **settings}, default=str)
        (self.folder / "config.yaml").write_text(yaml.safe_dump(json.loads(config)))
        return self

    def start(self, *arguments, llamake=False):
        snakemake = ["snakemake", f"--snakefile={self.checkout}/Snakefile", "--cores=8"]
        program = self.program if llamake else [sys.executable, "-m", *snakemake]
        return subprocess.Popen(
            [*self.wrapper, *program, *arguments],
            cwd=self.folder,
            env=os.environ | {"LLAMAKE_CACHE": str(self.cache)} | self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )

    @staticmethod
    def finish(process):
        text = process.communicate(timeout=600)[0]
        return Outcome(process.returncode, text)

    def build(self, *arguments, llamake=False):
        outcome = self.finish(self.start(*arguments or ["all"], llamake=llamake))
        assert outcome.status == 0, outcome.text
        return outcome

    def fail(self, *arguments, llamake=False):
        outcome = self.finish(self.start(*arguments or ["all"], llamake=llamake))
        assert outcome.status != 0 and "Traceback" not in outcome.text, outcome.text
        return outcome.text

    def llamake(self, *arguments):
        return self.build(*arguments, llamake=True).text

    def result(self, name, variant="plain", model="tiny"):
        return self.folder / "results" / model / variant / name

    def results(self):
        """The bytes of every result, by name."""
        root = self.folder / "results"
        files = (file for file in root.rglob("*") if not file.is_dir())
        return {str(file.relative_to(root)): file.read_bytes() for file in files}

    def all_that_was_written_down(self):
        folders = (self.folder / name for name in ("logs", "results", ".snakemake", ".llamake"))
        files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
        return b"".join(file.read_bytes() for file in files)

    def edit_code(self, name, old, new):
        """Go on with a copy of llamake in which one file differs."""
        if self.checkout == CHECKOUT:
            self.checkout = self.folder.with_name(f"{self.folder.name}-checkout")
            parts = ("workflow", "rules", "engine", "profiles", "envs")
            for part in parts:
                shutil.copytree(CHECKOUT / part, self.checkout / part)
            shutil.copy(CHECKOUT / "Snakefile", self.checkout)
        file = self.checkout / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))


def overwrite(path, content, offset=0):
    """Change bytes in place, also of a read-only file, and keep the size and the mtime."""
    stat = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        file.write(content)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
