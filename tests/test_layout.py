"""Imports point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_humble

ROOT = Path(sklearn_humble.__file__).parent
# Each part may import those before it.
LAYERS = [
    "_inputs",
    "_hashes",
    "_folds",
    "_calibration",
    "metrics",
    "_rules",
    "_encode",
    "_guard",
    "_network",
    "_formats",
    "_estimator",
    "_wrapping",
    "_ensemble",
]
ESTIMATORS = [
    "_mlp",
    "_ensemble",
    "_threshold",
    "_cost",
    "_reviewer",
    "_novelty",
    "_cascade",
]


def imported_modules(path):
    """Yield the dotted names, below the package, of what a file imports from it."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
            for alias in node.names:
                top, _, rest = (prefix + alias.name).partition(".")
                if top == "sklearn_humble":
                    yield rest


def imported_parts(paths):
    return {name.split(".")[0] for path in paths for name in imported_modules(path)}


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_those_below_it(folder):
    parts = imported_parts([*(ROOT / folder).rglob("*.py"), *ROOT.glob(f"{folder}.py")])
    allowed = set(LAYERS[: LAYERS.index(folder) + 1])
    if folder == "_formats":
        allowed |= {"review", "_ensemble"}  # Inside the functions that need them.
    assert parts <= allowed


def test_estimators_do_not_import_what_is_built_on_them():
    parts = imported_parts(path for path in ROOT.glob("*.py") if path.stem in ESTIMATORS)
    assert "_estimator" in parts
    assert not parts & {"plot", "report", "export", "monitor", "datasets"}


def test_predicting_needs_no_training_code():
    paths = [ROOT / "_network" / f"{name}.py" for name in ("predictor", "layers", "loss")]
    names = {name.rpartition(".")[0] for path in paths for name in imported_modules(path)}
    assert {n for n in names if n.startswith("_network")} == {
        "_network.layers",
        "_network.loss",
    }


def importers(prefix):
    paths = ROOT.rglob("*.py")
    found = [p for p in paths if any(n.startswith(prefix) for n in imported_modules(p))]
    return {p.relative_to(ROOT).as_posix() for p in found}


def test_only_saving_knows_of_past_formats():
    outside = {p for p in importers("_formats") if not p.startswith("_formats/")}
    assert outside == {"_estimator/saving.py", "review/_store/__init__.py"}
