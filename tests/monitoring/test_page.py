"""The live page in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from streamer.broker.node import free_port
from streamer.formats.alarms import Alarm, Cause
from streamer.formats.control import Live
from streamer.formats.positions import Wait
from streamer.monitoring import overview, server
from tests.monitoring.stand_in import START_MS, StandIn, part, program

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PAINTED = """() => [...document.querySelectorAll("canvas")].map(
    (canvas) => Chart.getChart(canvas).getDatasetMeta(0).data.some((mark) => Number.isFinite(mark.y)))"""

expect.set_options(timeout=30_000)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    page = browser.new_page(timezone_id="Asia/Tokyo")
    page.errors, page.asked = [], []
    page.on("console", lambda message: page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(error.message))
    page.on("request", lambda request: page.asked.append(request.url))
    yield page
    page.close()


def test_the_page_draws_from_its_own_address_and_follows_the_service(page):
    # Another test's service would take a default port as soon as this one has stopped, and answer the page.
    service = StandIn(port=free_port()).start().work(5)
    with service.monitor as monitor:
        page.goto(monitor.address)
        expect(page.locator("#answers .good")).to_have_count(5)
        expect(page.get_by_text("Alarms and notes")).to_be_hidden()
        assert page.evaluate(PAINTED) == [True] * 7
        service.join.report.waiting_for = Wait.OUTAGE
        service.join.report.alarms = [Alarm(Cause.CLICKS_STOPPED, service.now_ms)]
        expect(page.locator("#answers .bad")).to_contain_text("Clicks stopped")
        assert page.errors == []
    assert all(url.startswith(monitor.address + "/") for url in page.asked)
    expect(page.get_by_role("alert")).to_contain_text("No answer from the service")


def test_without_the_charts_extra_the_page_gives_its_answers_and_names_the_extra(page, monkeypatch):
    monkeypatch.delitem(server._FILES, "/chart.js")
    monkeypatch.setattr(overview, "find_spec", lambda name: None)
    with StandIn().start().work(5).monitor as monitor:
        page.goto(monitor.address)
        expect(page.locator("#answers .good")).to_have_count(5)
        expect(page.locator("#charts")).to_contain_text("streamer-ctr[charts]")
        expect(page.get_by_role("alert")).to_be_hidden()


def test_users_text_stays_text(page):
    markup = '<img src=x onerror="document.title=1"></td><b>'
    service = StandIn(slices=[markup]).start().work()
    service.learn.report.status.slices = [part(markup, markup, calibration=2)]
    service.learn.report.status.absent_fields = [markup]
    with service.monitor as monitor:
        page.goto(monitor.address)
        expect(page.locator(".flagged td").first).to_have_text(markup)
        expect(page.locator("#answers .warn")).to_contain_text(markup)
        assert page.locator("img, b").count() == 0


@pytest.mark.parametrize(("role", "charts", "elsewhere"), [("join", 4, 3), ("learn", 5, 1)])
def test_a_process_with_one_role_shows_what_it_knows_even_on_a_phone(page, role, charts, elsewhere):
    page.set_viewport_size({"width": 390, "height": 800})
    with StandIn([role]).start().work(5).monitor as monitor:
        page.goto(monitor.address)
        expect(page.get_by_text("Not here")).to_have_count(elsewhere)
        assert page.evaluate(PAINTED) == [True] * charts
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_alarms_are_listed_by_urgency_with_their_local_time_and_their_fix_even_on_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 800})
    service = StandIn().start().work()
    service.join.report.alarms = [
        Alarm(Cause.CLICKS_LAG, START_MS, service.now_ms),
        Alarm(Cause.CLICK_CLOCK_AHEAD, service.now_ms),
        Alarm(Cause.CLICKS_STOPPED, START_MS),
    ]
    service.learn.report.status.alarms = [Alarm(Cause.CLICK_RATE_ROSE, 0, 1, subject="<b>" + "x" * 200)]
    with service.monitor as monitor:
        page.goto(monitor.address)
        expect(page.locator("#alarms b")).to_have_text(["critical", "warning", "ended", "note"])
        expect(page.locator("#alarms .bad")).to_contain_text(re.compile("since 15 Jan 2027.* 17:00:00"))
        expect(page.locator("#alarms code")).to_have_text(
            ["streamer models resume", "streamer models restore"]
        )
        expect(page.locator("#alarms")).not_to_contain_text(Alarm(Cause.CLICKS_LAG, 0).fix)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_promotions_rollbacks_and_holds_are_marked(page):
    service = StandIn().start()
    report = service.learn.report
    report.live = Live(model="default", changed_ms=0)
    service.work(2)
    report.live = Live(model="next", changed_ms=0)
    service.work(2)
    report.live = Live(model="next", changed_ms=0, pinned=3)
    report.status.alarms = [Alarm(Cause.CLICK_RATE_FELL, service.now_ms)]
    with service.work(2).monitor as monitor:
        page.goto(monitor.address)
        expect(page.get_by_role("img", name="Click rate")).to_be_visible()
        assert page.evaluate("moments.map(({ label }) => label)") == ["next promoted", "rolled back, held"]
        assert page.errors == []
