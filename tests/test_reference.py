"""The docs and the public names, against the source."""

import inspect
import re
from pathlib import Path
from typing import get_args

import pytest
from write_settings_page import page

import byzwire
from byzwire.common.components import Section
from byzwire.common.methods import METHODS
from support.experiments import prepare, small

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "proto/README.md", *ROOT.glob("docs/*.md")]

pytestmark = pytest.mark.lowest


def test_the_page_of_settings_is_current():
    assert (ROOT / "docs/settings.md").read_text() == page(), "run `make settings`"


@pytest.mark.parametrize("name", byzwire.__all__)
def test_a_public_function_documents_each_argument(name):
    found = getattr(byzwire, name)
    for argument in inspect.signature(found).parameters if inspect.isfunction(found) else ():
        assert re.search(rf"\n +{argument}: |`{argument}`", found.__doc__)


def test_every_file_and_heading_that_a_page_names_exists():
    for file in PAGES:
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text()):
            linked = file.parent / target if target else file
            assert linked.exists(), (file, target)
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    for name in ("architecture", "development"):
        for path in re.findall(r"`(\w+/[\w/.]*)`", (ROOT / f"docs/{name}.md").read_text()):
            assert (ROOT / path).exists(), path


def left_out(section):
    for key, field in type(section).model_fields.items():
        value = getattr(section, key)
        if value is None and type(None) not in get_args(field.annotation):
            yield key
        for inner in value if isinstance(value, list) else [value]:
            yield from left_out(inner) if isinstance(inner, Section) else ()


@pytest.mark.parametrize("method", METHODS.members)
def test_resolved_settings_are_complete(blobs, method):
    table = small(blobs, method={"name": method, "schedule": "cosine"}, defense={})
    assert list(left_out(prepare(table).settings)) == []
