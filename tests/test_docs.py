"""The manual names what exists."""

import re
from pathlib import Path

from pydantic import BaseModel

from tiffin.config import Config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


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
