"""import-linter checks the direction of imports. This checks that a folder uses only what another's __init__ offers."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "tracker"


def private_imports(source, folder):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ["tracker", folder][: 3 - node.level] if node.level else []
            names += [".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names]
    paths = [name.split(".") for name in names if name.startswith("tracker.")]
    return [".".join(path) for path in paths if path[1] != folder and any(part[0] == "_" for part in path[2:])]


def test_no_underscored_module_is_imported_from_another_folder():
    found = {
        str(path.relative_to(PACKAGE)): private_imports(path.read_text("utf-8"), path.relative_to(PACKAGE).parts[0])
        for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]
    }
    assert len(found) > 50
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from tracker.io.formats._root import X",
        "from tracker.io.formats import _root",
        "import tracker.io.formats._root",
        "from ..io._root import X",
    ],
)
def test_the_check_bites(line):
    assert private_imports(f"def later():\n    {line}", "job")
    assert not private_imports(line, "io")
