"""Where the files that ship beside the Python package are."""

from pathlib import Path

PACKAGE_DIR = Path(__file__).resolve().parent

# A wheel carries the checkout's top level (Snakefile, rules/, engine/...) in bundle/.
_BUNDLE = PACKAGE_DIR / "bundle"
ROOT_DIR = _BUNDLE if _BUNDLE.is_dir() else PACKAGE_DIR.parent.parent
ENGINE_DIR = ROOT_DIR / "engine"

# These are relative to the project: the folder that a build runs in.
STATE_DIR = Path(".llamake")
RESULTS_DIR = Path("results")
DIST_DIR = Path("dist")
