"""Imports run one way, those inside functions and those for type checking included."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "specarm"
LAYERS = [
    "_policy _errors _checks",
    "_backend",
    "_operators",
    "_files _krylov filters",
    "_least_squares",
    "priors noise",
    "_accumulate _solvers",
    "_corrections _learning",
    "_adaptive _model_parts",
    "_model",
    "_results",
    "_joint",
    "_stream",
    "_benchmark",
    "theory problems",
    "plot testing",
    "drift",
    "__init__",
    "_reproduce",
    "_cli",
    "__main__",
]
LAYER = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}


def source_of(name):
    path = PACKAGE.joinpath(*name.split(".")[1:])
    return next((file for file in (path / "__init__.py", path.with_suffix(".py")) if file.exists()), None)


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (source_of(alias.name) for alias in node.names if alias.name.startswith("specarm"))
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            if node.module.startswith("specarm"):
                yield from (source_of(f"{node.module}.{alias.name}") or source_of(node.module) for alias in node.names)


IMPORTS = {file: set(imported_by(file)) for file in PACKAGE.rglob("*.py")}


def part(file):
    return Path(file.relative_to(PACKAGE).parts[0]).stem


def test_each_part_imports_only_from_lower_layers():
    pairs = {(part(file), part(other)) for file, others in IMPORTS.items() for other in others}
    assert ("_learning", "_solvers") in pairs
    assert [(a, b) for a, b in pairs if a != b and LAYER[a] <= LAYER[b]] == []


def test_modules_form_no_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(IMPORTS)
