"""The page in headless Chromium."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from recovery.report import render
from tests.operating.shop import Shop
from tests.report import runs
from tests.supervisor.kit import HINT

pytestmark = pytest.mark.browser

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome", "chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        leave = pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip
        leave("No Chromium or Chrome is on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page. At the end, it must have loaded nothing else and logged no error."""
    file, pages, problems = tmp_path / "report.html", [], []

    def open_page(source, fragment="", **options):
        file.write_text(source, "utf-8")
        page = browser.new_page(**options)
        pages.append(page)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda r: r.url.startswith(file.as_uri()) or problems.append(r.url))
        page.goto(file.as_uri() + fragment)
        return page

    open_page.problems = problems
    yield open_page
    for page in pages:
        page.close()
    assert problems == []


def focused(page):
    return page.evaluate("document.activeElement.id")


def test_steps_show_their_fate_and_their_details(visit):
    page = visit(render(runs.mended()))
    expect(page.locator("#attempt-2 li")).to_have_text(["plan", "write", "title", "result"])
    expect(page.locator("#attempt-2 g")).to_have_class(
        ["kept", "ran guided", "replayed", "result passed"]
    )
    expect(page.locator("#detail h3")).to_have_text("writeblamed")
    page.get_by_role("link", name="After: attempt 2, step 1").click()
    expect(page.locator("#detail .guidance")).to_have_text(HINT)
    page.locator("#detail").get_by_text("Prompt").click()
    expect(page.locator("#detail").get_by_text("You are write.")).to_be_visible()
    page.locator("#step-1-3").click()
    expect(page.locator("#detail")).to_contain_text("the result is bad")


def test_the_keyboard_reaches_everything(visit):
    page = visit(render(runs.mended()))
    for key, reached in [
        ("Tab", ""),
        ("Enter", "steps"),
        ("/", ""),
        ("Tab", "step-1-1"),
        ("ArrowLeft", "step-1-0"),
        ("ArrowDown", "step-1-1"),
        ("f", "step-1-3"),
        ("b", "step-1-1"),
        ("Tab", "step-2-1"),
        ("End", "step-2-3"),
        ("ArrowUp", "step-2-2"),
        ("Enter", "detail"),
        ("Escape", "step-2-2"),
    ]:
        page.keyboard.press(key)
        assert focused(page) == reached, key
    expect(page.locator("#detail h3")).to_have_text("titlereplayed")


def test_text_stays_text(visit):
    page = visit(render(runs.awkward()), viewport={"width": 390, "height": 800})
    for mark in page.locator(".lanes g").all():
        mark.click()
        expect(page.locator("#detail")).to_contain_text("<img src=x")
        assert page.locator("#planted, img").count() == 0
    page.locator("#step-1-0").click()
    expect(page.locator("#detail")).to_contain_text(f'"__proto__": "{2**60 + 1}"')
    expect(page.locator("#detail")).to_contain_text(r"{{ 7*7 }}</b>\x1b[31m [masked] \u202e")
    assert page.title().startswith("</script>")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_policy_stops_a_script_that_is_not_the_page_s_own(visit):
    source = render(runs.mended()).replace("</body>", "<script>document.title='ran'</script>")
    assert visit(source).title() != "ran"
    assert "Content Security Policy" in visit.problems.pop()


def test_light_and_dark(visit):
    def brightness(page, part):
        colour = page.evaluate(f"getComputedStyle(document.body).{part}")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    source = render(runs.mended())
    for scheme in ("light", "dark"):
        page = visit(source, color_scheme=scheme)
        for is_light in (scheme == "light", scheme != "light"):
            contrast = brightness(page, "backgroundColor") - brightness(page, "color")
            assert (contrast if is_light else -contrast) > 180
            page.locator("#theme").click()


def test_the_story_needs_no_script(visit):
    page = visit(render(runs.mended()), java_script_enabled=False)
    expect(page.get_by_text("What mended it")).to_be_visible()
    expect(page.locator("#step-2-1")).to_be_visible()


def test_a_thousand_steps(visit, long_page):
    page = visit(long_page, "#step-1-900")
    detail = page.locator("#detail")
    expect(page.locator("#step-1-900")).to_be_in_viewport()
    expect(detail).to_contain_text("Point 900 stands.")
    expect(detail).to_contain_text("Point 899 stands.")
    expect(detail).to_contain_text("characters left out")

    page.keyboard.press("b")
    expect(page.locator("#step-1-700")).to_be_in_viewport()
    page.locator(".map").click()
    assert abs(int(focused(page).rpartition("-")[2]) - 500) < 5

    page.keyboard.press("/")
    page.keyboard.insert_text("point 123 stands")
    expect(page.locator("output")).to_contain_text("1 found")
    page.keyboard.press("Escape")
    assert focused(page) == "step-1-123"
    page.get_by_role("searchbox").fill("#42")
    expect(detail).to_contain_text("Point 42 stands.")


@pytest.mark.parametrize(("width", "stacked"), [(1280, False), (390, True)])
def test_the_world_is_beside_the_question_and_sides_are_stacked_on_a_phone(visit, width, stacked):
    shop = Shop()
    with shop.supervisor:
        page = visit(render(shop.run("escalated")), viewport={"width": width, "height": 800})
    for pair in (".situation article", "#difference pre", ".comparison pre"):
        first, second = (page.locator(pair).nth(n).bounding_box() for n in (0, 1))
        assert (second["y"] >= first["y"] + first["height"]) == stacked
    assert page.locator("#standing").bounding_box()["y"] < 800
    assert page.evaluate("document.documentElement.scrollWidth") <= width
