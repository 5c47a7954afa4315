import re
from pathlib import Path

import tracker

ROOT = Path(__file__).parents[2]


def test_the_python_blocks_run_in_order(tmp_path, monkeypatch):
    page = "python.md"
    (tmp_path / "sample_data").symlink_to(ROOT / "sample_data")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert len(blocks) > 3
    names = {}
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{page}, block {number}", "exec"), names)


def test_every_public_name_is_documented():
    text = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in [*tracker.__all__, *tracker.stages.__all__] if f"`{name}" not in text] == []
