"""The manual's links lead somewhere, and the README leads to every page."""

import re

import pytest
from support.manual import PAGES


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Each as the file and the anchor, which may be empty."""
    found = re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_broken(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_names_every_page():
    readme, *others = PAGES
    assert set(others) <= {target for target, _ in links(readme)}
