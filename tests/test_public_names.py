"""The names in `__all__` are those that the manual shows, and no others."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PUBLIC = ["tracker", "tracker.analysis", "tracker.quality", "tracker.stages"]
PAGES = [ROOT / "README.md", *(page for page in ROOT.glob("docs/*.md") if page.name != "architecture.md")]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
OFFERED = {f"{module}.{name}" for module in PUBLIC for name in importlib.import_module(module).__all__}


def names_used(text):
    """Return the full names that a text imports from the package, or spells with dots."""
    text = re.sub(r"[\w./-]+\.(md|py|h|toml|root|json|png|html)\b", "", text)
    names = set()
    for module, listed in re.findall(r"^from (tracker[\w.]*) import (.+)", text, re.MULTILINE):
        names |= {f"{module}.{entry.split()[0]}" for entry in listed.split(",")}
    for module, name in re.findall(r"(?<![\w./-])(?:tracker\.)?(analysis|quality|stages)\.([A-Za-z]\w*)", text):
        names.add(f"tracker.{module}.{name}")
    names |= {f"tracker.{name}" for name in re.findall(r"(?<![\w./-])tracker\.([A-Za-z]\w*)", text)}
    return names


def test_the_search_finds_names_and_no_files():
    text = "from tracker.io import a, b as c\ntracker.d(stages.e, tracker.quality.f) in [x](analysis.md) or tracker.g."
    assert names_used(text) == {
        f"tracker.{name}" for name in ("io", "io.a", "io.b", "d", "stages.e", "quality", "quality.f", "g")
    }


def test_every_name_in_the_manual_is_public_where_it_is_shown():
    assert names_used(MANUAL) - OFFERED - set(PUBLIC) == set()


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_exists_and_is_in_the_manual(module):
    loaded, used = importlib.import_module(module), names_used(MANUAL)
    for name in loaded.__all__:
        assert hasattr(loaded, name)
        assert f"{module}.{name}" in used or re.search(rf"`{name}[`(]", MANUAL), f"no page shows {module}.{name}"


def test_no_other_module_has_public_names():
    files = [path for path in (ROOT / "tracker").rglob("*.py*") if path.suffix in (".py", ".pyi")]
    declaring = [path.relative_to(ROOT).with_suffix("") for path in files if "__all__" in path.read_text("utf-8")]
    assert sorted(".".join(path.parts).removesuffix(".__init__") for path in declaring) == PUBLIC
