"""Open the built book in a real browser, served from this machine."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import yaml

from cst_lib.sources import ROOT

HTML = ROOT / "_build" / "html"
CHROMIUM = shutil.which("chromium")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
TOC = yaml.safe_load((ROOT / "_toc.yml").read_text())
PAGES = [TOC["root"], *(chapter["file"] for part in TOC["parts"] for chapter in part["chapters"])]

pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium"),
    pytest.mark.skipif(not HTML.exists(), reason="needs the pages that `make book` builds"),
]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def site():
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=HTML))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/"
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def phone(browser, site):
    """A narrow page. Any request that leaves the site is stopped, and fails the test, as does a missing file."""
    page, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.route(lambda url: not url.startswith(site), lambda route: (faults.append(route.request.url), route.abort()))
    page.on("response", lambda response: response.status >= 400 and faults.append(response.url))
    yield page
    page.close()
    assert not faults


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole(phone, site, name):
    phone.goto(f"{site}{name}.html")
    if formulas := phone.locator("article .math").count():
        phone.evaluate("MathJax.startup.promise")
        assert phone.locator("article .math mjx-container").count() >= formulas
    # MathJax shows an unknown command in red, and reports no error.
    assert phone.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    assert phone.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert phone.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert "nan" not in phone.locator(".pasted-text").all_inner_texts()
    for link in phone.evaluate("[...new Set([...document.links].map(link => link.href))]"):
        if link.startswith(site):
            parts = urlsplit(link)
            target = HTML / unquote(parts.path).lstrip("/")
            assert target.exists(), link
            assert not parts.fragment or f'id="{unquote(parts.fragment)}"' in target.read_text("utf-8"), link


def test_search_finds_a_chapter(phone, site):
    phone.goto(f"{site}search.html?q=majoriser")
    phone.locator("#search-results a[href*='crm_principle']").first.wait_for()


def test_the_phone_menu_opens(phone, site):
    phone.goto(f"{site}book/index.html")
    phone.locator(".primary-toggle:visible").first.click()
    phone.locator(".bd-sidebar-primary a[href*='logged_feedback']").click()
    phone.wait_for_url("**/logged_feedback.html")
