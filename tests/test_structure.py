"""What keeps the source easy to find one's way in. import-linter holds the layers."""

import ast
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "gateway").rglob("*.py"))


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in SOURCES:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path.relative_to(ROOT)))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_the_architecture_page_names_only_files_and_methods_that_exist():
    page, source = (ROOT / "docs/architecture.md").read_text(), "".join(path.read_text() for path in SOURCES)
    for file in re.findall(r"`([\w/]+\.py)`", page):
        assert any(next((ROOT / folder).rglob(file), None) for folder in ("gateway", "tests")), file
    for owner, member in re.findall(r"`([A-Z]\w+)\.(\w+)`", page):
        assert re.search(rf"^class {owner}\b.*\n(?:(?: .*)?\n)*? +def {member}\(", source, re.MULTILINE), (
            owner,
            member,
        )
