"""The viewer's page, in a real browser."""

import math
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

import wandersplat as ws
from wandersplat.viewer.app import Viewer

PHONE_WIDTH_PX = 360
CONVERT_TO_SCREEN = """([x, y]) => {
    const point = new DOMPoint(x, -y).matrixTransform(document.getElementById("map").getScreenCTM());
    return [point.x, point.y];
}"""
LIST_CONTROL_POSITIONS = """() => [...document.querySelectorAll("#side :is(button, input, select), #tools *, #map")]
    .filter((element) => element.checkVisibility() && !element.closest("#sensors"))
    .map((element) => [element.getBoundingClientRect().x + scrollX, element.getBoundingClientRect().y + scrollY])"""


@pytest.fixture
def page(browser, create_session):
    """The page of a running viewer. A script error fails the test."""
    viewer = Viewer(create_session(), host="127.0.0.1", port=0)
    thread = threading.Thread(target=viewer.run_event_loop, daemon=True)
    thread.start()
    errors = []
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(viewer.server.url)
    expect(page).to_have_title("rooms · Wandersplat viewer")
    yield page
    page.close()
    viewer.request_stop()
    thread.join(30)
    assert errors == []


def use_tool(page, label, *points_m):
    page.get_by_label(label).check()
    page.locator("#map").scroll_into_view_if_needed()
    for point_m in points_m:
        page.mouse.click(*page.evaluate(CONVERT_TO_SCREEN, list(point_m)))


def test_polygons_and_the_scale_are_saved_and_undone(page):
    notice = page.locator("#notice")
    use_tool(page, "Mark blocked", (4.8, 3.3), (5.2, 4.7))
    page.keyboard.press("Enter")
    expect(notice).to_contain_text("main region had")
    assert ws.load_scene("rooms.ply").ground.distance((3, 1.5), (7, 1.5)) == math.inf

    page.get_by_label("Zoom in").click()
    use_tool(page, "Mark free", (4.5, 1), (5.5, 1), (5.5, 2), (4.5, 2), (4.5, 1))
    expect(page.locator("#map .free.thin")).to_have_count(1)
    assert ws.load_scene("rooms.ply").ground.distance((3, 1.5), (7, 1.5)) == pytest.approx(4)

    use_tool(page, "Set scale", (2, 2), (6, 2))
    page.get_by_label("True distance").fill("5")
    page.get_by_role("button", name="Apply scale").click()
    expect(notice).to_contain_text("The scale is now")
    assert ws.load_scene("rooms.ply").alignment.scale == pytest.approx(1.25, rel=0.01)

    use_tool(page, "Crop", (0, 0), (4, 4))
    page.get_by_role("button", name="Apply", exact=True).click()
    expect(page.locator("#map .crop.thin")).to_have_count(1)
    assert ws.load_scene("rooms.ply").ground.area_m2 == pytest.approx(3.5**2, rel=0.1)
    for _ in range(4):
        page.get_by_role("button", name="Undo").click()
    expect(page.locator("#map .block.thin")).to_have_count(0)
    assert not Path("rooms.ply.edits.json").exists()


def test_policy_runs_from_clicked_points_and_no_control_moves_on_a_phone(page):
    page.set_viewport_size({"width": PHONE_WIDTH_PX, "height": 800})
    status = page.locator("#agent-status")
    initial_status = status.inner_text()
    control_positions = page.evaluate(LIST_CONTROL_POSITIONS)
    use_tool(page, "Move", (-1.5, 2))
    expect(page.locator("#notice")).to_contain_text("no walkable ground within 1 m")

    page.locator("#policy").focus()
    page.keyboard.press("s")  # The list would otherwise select `straight`.
    expect(status).not_to_have_text(initial_status)
    expect(page.locator("#policy")).to_have_value("oracle")

    use_tool(page, "Set start", (1, 1))
    use_tool(page, "Set goal", (3, 1))
    page.get_by_label("Instruction").fill("<b>was</b> " * 200)
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#episode-status")).to_contain_text("Success: reached the goal")
    expect(page.locator("#sensors b")).to_have_text(["depth", "goal_image"])
    expect(page.locator("#instruction-text")).to_contain_text("<b>was</b>")
    page.get_by_role("button", name="Save episode").click()
    expect(page.locator("#notice")).to_contain_text("Saved as episode 0")
    assert page.evaluate(LIST_CONTROL_POSITIONS) == control_positions
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH_PX

    page.get_by_role("button", name="Reset").click()
    expect(status).to_have_text(initial_status)
    expect(page.get_by_label("Instruction")).to_have_value("")
    expect(page.get_by_role("slider")).to_be_disabled()
