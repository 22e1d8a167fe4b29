"""The exported names are those that the API page lists."""

import importlib
import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
LISTED = {
    module: set(re.findall(r"`(\w+)`", names))
    for module, names in re.findall(r"^\| `([\w.]+)` \|(.*)", PAGE, re.M)
}


@pytest.mark.parametrize("name", LISTED)
def test_exports_are_the_listed_names(name):
    module = importlib.import_module(name)
    assert set(module.__all__) == LISTED[name]
    assert all(hasattr(module, each) for each in LISTED[name])


def test_the_manual_imports_only_listed_names():
    root = Path(__file__).parents[1]
    for page in [root / "README.md", *root.glob("docs/*.md"), *root.glob("examples/*.py")]:
        imports = re.findall(r"from (recovery[\w.]*) import ([\w, ]+)", page.read_text("utf-8"))
        for module, names in imports:
            assert set(names.split(", ")) <= LISTED.get(module, set()), page.name
