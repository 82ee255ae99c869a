"""What can be checked of the docs without a cluster."""

import re

import pytest

from tests.support.harness import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    """As GitHub makes them."""
    text = page.read_text()
    headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
    made = {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
    return made | set(re.findall(r'<a id="(.*?)"', text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_within_the_project_leads_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https:)(.*?)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(link)] == []
