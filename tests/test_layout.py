"""Imports point one way. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_humble

ROOT = Path(sklearn_humble.__file__).parent
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
# Each part may import those before it.
LAYERS = [
    "_inputs",
    "_hashes",
    "_block_sums",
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
ESTIMATORS = "_mlp", "_threshold", "_cost", "_reviewer", "_novelty", "_cascade"


def imported_modules(path):
    """Yield the package's modules that a file imports, by their names below it."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
            for alias in node.names:
                top, _, name = (prefix + alias.name).partition(".")
                if top == "sklearn_humble":
                    yield name if name in FILES else name.rpartition(".")[0] or "__init__"


IMPORTS = {name: set(imported_modules(path)) for name, path in FILES.items()}


def is_in(module, parts):
    return any(f"{module}.".startswith(f"{part}.") for part in parts)


def imported_by(*parts):
    """Return the modules outside of some parts that they import."""
    inside = [name for name in IMPORTS if is_in(name, parts)]
    assert inside
    return {name for module in inside for name in IMPORTS[module] if name not in inside}


def test_no_imports_run_in_a_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(FILES)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    below = LAYERS[: LAYERS.index(layer)]
    assert [name for name in imported_by(layer) if not is_in(name, below)] == []


def test_estimators_do_not_import_what_is_built_on_them():
    allowed = [*LAYERS, *ESTIMATORS]
    assert [name for name in imported_by(*ESTIMATORS) if not is_in(name, allowed)] == []


@pytest.mark.parametrize(
    ("part", "forbidden"),
    [
        ("review._store", ["review", "_estimator", "_wrapping", "_rules"]),
        ("review._policy", ["review"]),
        ("review._desk", ["review._policy", "review._queue", "_estimator", "_wrapping"]),
    ],
)
def test_the_store_the_policy_and_the_desk_keep_to_their_jobs(part, forbidden):
    assert [name for name in imported_by(part) if is_in(name, forbidden)] == []


def test_predicting_needs_no_training_code():
    imported = imported_by("_network.predictor", "_network.layers", "_network.loss")
    assert [name for name in imported if is_in(name, ["_network"])] == []


def test_a_migration_imports_no_live_code():
    assert imported_by("_formats") == {"_inputs.types"}


def test_only_saving_and_the_store_know_of_past_formats():
    outside = [name for name in IMPORTS if not is_in(name, ["_formats"])]
    knowing = {
        name for name in outside if any(is_in(m, ["_formats"]) for m in IMPORTS[name])
    }
    assert knowing == {"_estimator.saving", "review._store"}
