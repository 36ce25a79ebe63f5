"""The manual names what exists."""

import re
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.manual import PAGES, README, ROOT, run_script, script_of
from tiffin.config import Config


def settings_of(model):
    for name, field in model.model_fields.items():
        yield name
        if isinstance(field.default, BaseModel):
            yield from settings_of(type(field.default))


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    documented = {word for code in re.findall(r"`([^`\n]+)`", page) for word in re.findall(r"\w+", code)}
    assert set(settings_of(Config)) - documented == set()


def test_every_test_that_the_manual_cites_exists():
    files = list(ROOT.glob("tests/**/test_*.py"))
    functions = {name for path in files for name in re.findall(r"def (\w+)", path.read_text(encoding="utf-8"))}
    cited = {name for page in PAGES for name in re.findall(r"\btest_\w+", page.read_text(encoding="utf-8"))}
    assert cited - functions - {path.stem for path in files} - set(settings_of(Config)) == set()


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_block_of_the_manual_is_run_or_says_why_not():
    assert "tiffin run" in {page: script_of(page) for page in PAGES}[README]


@pytest.mark.parametrize(
    "block", ["```\nls\n```", "```bash\nls\n```", "    ls", "<!-- not run: -->\n```console\nls\n```"]
)
def test_a_block_that_would_be_passed_over_is_refused(tmp_path, block):
    (tmp_path / "page.md").write_text(f"# Page\n\n{block}\n")
    with pytest.raises(ValueError, match=r"page\.md, line [34]"):
        script_of(tmp_path / "page.md")


@pytest.mark.parametrize(
    ("block", "passes"),
    [
        ("```python\nassert open('../note').read() == '\"it\\'s\"\\n'\n```", True),
        ("<!-- not run: it fails -->\n```sh\nfalse\n```", True),
        ("```sh\nfalse | cat\ntrue\n```", False),
        ("```python\nimport tiffin.gone\n```", False),
    ],
)
def test_a_page_passes_only_if_each_of_its_commands_does(tmp_path, monkeypatch, block, passes):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    page = tmp_path / "page.md"
    page.write_text(f'<!-- saved as: note -->\n```json\n"it\'s"\n```\n```sh\nmkdir a\ncd a\n```\n{block}\n')
    assert run_script(page.name, script_of(page), tmp_path) == passes
