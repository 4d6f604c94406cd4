import re

import pytest

from tests.support.cluster import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_setting_is_described():
    source = "".join(it.read_text() for it in (CHECKOUT / "cubeweb").glob("*.py"))
    read = set(re.findall(r'"(CUBEWEB_[A-Z0-9_]+)"', source)) - {"CUBEWEB_URL", "CUBEWEB_TOKEN"}
    described = "".join((CHECKOUT / "docs" / it).read_text() for it in ("settings.md", "sign-on.md"))
    assert read <= set(re.findall(r"CUBEWEB_\w+", described))
