"""The manual against the product. Run as a module, it rewrites the table of settings."""

import json
import re
import shlex
from pathlib import Path

import pytest

from gateway.cli.options import choices_of, default_of
from gateway.detect.alarms import Event
from gateway.live.plan import plans_of
from gateway.settings import ROUTE_KEYS, Settings, load_settings
from gateway.store.state import Losses
from tests.support.command import run_command

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
MARK = "<!-- Made by: python -m tests.test_manual -->\n"


def settings_page():
    rows = ["| key | default | meaning |", "| --- | --- | --- |"]
    for name, field in sorted(Settings.model_fields.items()):
        default = default_of(field) and f"`{default_of(field)}`"
        choices = ", ".join(f"`{choice}`" for choice in choices_of(field))
        meaning = re.sub(r"\{\w+\}", r"`\g<0>`", field.description)
        rows.append(f"| `{name}` | {default} | {meaning}{choices and f' One of {choices}.'} |")
    return (DOCS / "settings.md").read_text().partition(MARK)[0] + MARK + "\n" + "\n".join(rows) + "\n"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_settings_page_is_up_to_date():
    page = (DOCS / "settings.md").read_text()
    assert page == settings_page()
    assert all(f"`{key}`" in page.partition("## Routes")[2].partition(MARK)[0] for key in ROUTE_KEYS)


@pytest.mark.parametrize(("page", "models"), [("settings.md", ["pump"]), ("fleet.md", ["feed", "cooling", "booster"])])
def test_the_example_configurations_load(tmp_path, page, models):
    (tmp_path / "gateway.toml").write_text(blocks(page, "toml")[0])
    assert [plan.name for plan in plans_of(load_settings(tmp_path / "gateway.toml", {}))] == models


def test_each_makers_configuration_loads(tmp_path):
    for block in blocks("payloads.md", "toml"):
        (tmp_path / "gateway.toml").write_text(block)
        assert plans_of(load_settings(tmp_path / "gateway.toml", {"model": "pump"}))


def test_the_commands_on_the_models_page_run(tmp_path):
    shown = "".join(
        run_command(*shlex.split(line)[1:], cwd=tmp_path).stdout
        for line in "".join(blocks("models.md", "sh")).splitlines()
    )
    assert "Alarms raised: 1." in shown
    assert len((tmp_path / "back.csv").read_text().splitlines()) == 2001


def test_the_example_payloads_have_the_real_fields():
    event, _, status = map(json.loads, blocks("topics.md", "json")[1:])
    assert event.keys() == Event.__dataclass_fields__.keys() - {"reason"}
    assert status["losses"] == Losses().model_dump()


def test_every_page_is_in_the_readme_and_every_link_leads_somewhere():
    assert all(f"(docs/{page.name})" in (ROOT / "README.md").read_text() for page in DOCS.glob("*.md"))
    for page in (ROOT / "README.md", *DOCS.glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                    page.name,
                    anchor,
                )


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(settings_page())
