"""The pages as a person uses them, in headless Chromium."""

import time

import numpy as np
import pytest
from selenium.common import StaleElementReferenceException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.people import people
from stream_canopy.store import activity
from stream_canopy.store.connection import Store
from tests.client.models import client_of
from tests.servers.process import free_port
from tests.web.browser import chromium
from tests.web.serving import serving

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
AUTO = {"canopy.t1": "auto", "canopy.t2": "auto"}
# For each cluster in the list, the middle of the map's pixels that have the colour of its dot.
MIDDLES = """
const map = document.getElementById("map"), { width, height } = map;
const copy = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
copy.drawImage(map, 0, 0);
const pixels = copy.getImageData(0, 0, width, height).data;
return [...document.querySelectorAll(".leader .dot")].map((dot) => {
  copy.fillStyle = dot.style.color;
  copy.fillRect(0, 0, 1, 1);
  const colour = copy.getImageData(0, 0, 1, 1).data.slice(0, 3), sum = [0, 0, 0];
  for (let at = 0; at < width * height; at++) {
    if (pixels[4 * at + 3] > 200 && colour.every((own, part) => Math.abs(own - pixels[4 * at + part]) < 8)) {
      [at % width, -at / width, 1].forEach((term, axis) => (sum[axis] += term));
    }
  }
  return [sum[0] / sum[2], sum[1] / sum[2]];
});
"""


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)

    def until(self, condition):
        wait = WebDriverWait(self.driver, 40, 0.05, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map((node) => node.innerText)", selector
        )

    def shows(self, selector, text):
        self.until(lambda: any(text in own for own in self.texts(selector)))

    def click(self, selector):
        self.until(lambda: self.find(selector).click() or True)

    def match(self, typed):
        self.find("#record").clear()
        self.find("#record").send_keys(typed + "\n")

    def picture(self):
        return self.driver.execute_async_script(
            "requestAnimationFrame(() => arguments[0](document.getElementById('map').toDataURL()))"
        )


@pytest.fixture(scope="module")
def driver():
    with chromium() as driver:
        yield driver


@pytest.fixture
def page(driver):
    yield Page(driver)
    driver.get("about:blank")
    # A refused request is logged too, and so is one that the server's end cut short.
    faults = [entry for entry in driver.get_log("browser") if entry["source"] != "network"]
    assert [entry for entry in faults if "Failed to fetch" not in entry["message"]] == []


def test_totals_map_and_clusters(page, site, blobs_rig):
    page.open(site.url)
    clusters = client_of(blobs_rig).clusters()
    page.shows("#records strong", "150")
    assert page.texts(".tile strong") == ["150", str(len(blobs_rig.centers())), "3", "0", "–", "2"]
    page.shows("#reasons", "vector has 3 numbers, not 2")
    page.shows("#notices", "No worker is running")
    page.shows("#legend", "inner ring t2, outer t1")
    page.until(lambda: page.texts(".leader .number") == [str(event["size"]) for event in clusters])
    page.picture()
    middles, centers = (
        np.array(page.driver.execute_script(MIDDLES), float),
        [own["center"] for own in clusters],
    )
    for axis in (0, 1):
        assert np.corrcoef(middles[:, axis], np.array(centers)[:, axis])[0, 1] > 0.98

    page.click(".leader:nth-child(3)")
    page.shows("#cluster", clusters[2]["cluster"])
    assert page.texts(".members td:first-child") == [own["id"] for own in clusters[2]["examples"]]
    page.shows("#cluster .rows", f"created {clusters[2]['size']} records")
    page.click("#cluster button")
    page.until(lambda: len(page.texts(".members tr")) == clusters[2]["size"])
    page.shows("#cluster h3", "of a sample")


def test_a_crowd_of_canopies_is_drawn_too(page, rig):
    model = rig({"refine.method": "agglomerative", "refine.linkage": "single", "refine.threshold": 2.9})
    halves = [range(-80, -10), range(10, 70)]
    model.send_vectors([[2.5 * column, 2.5 * row] for half in halves for column in half for row in range(50)])
    model.run()
    with serving(model) as site:
        page.open(site.url)
        page.shows("#legend", "ring")
        page.until(lambda: page.texts(".leader .number") == ["3,500", "3,000"])
        page.picture()
        (left, _), (right, _) = page.driver.execute_script(MIDDLES)
        assert left < page.find("#map").size["width"] / 2 < right


def test_the_match_box(page, site, blobs_rig):
    page.open(site.url)
    cluster = client_of(blobs_rig).match([20, 0])["cluster"]
    for typed, answer in [
        ("20, 0", cluster),
        ("99 99", "No canopy"),
        ("1", "not 2"),
        ('{"vector": [20, 0]}', cluster),
    ]:
        page.match(typed)
        page.shows("#answer", answer)
    page.shows("#cluster", cluster)


def test_pointing_picking_zooming_and_panning(page, rig):
    model = rig({"refine.clusters": "canopies"})
    model.send_vectors([[-20, 0]] * 3 + [[0, 0]] * 2 + [[20, 0]])
    model.run()
    with serving(model) as site:
        page.open(site.url)
        page.shows("#cluster", "3 records")
        page.shows("#legend", "ring")
        canvas, fitted, mouse = page.find("#map"), page.picture(), ActionChains(page.driver, 0)
        mouse.move_to_element(canvas).perform()
        page.shows("#tooltip", "[0, 0]")

        mouse.click_and_hold().move_by_offset(100, 50).release().perform()
        dragged = page.picture()
        mouse.scroll_from_origin(ScrollOrigin.from_element(canvas, 100, 50), 0, -300).perform()
        page.until(lambda: page.picture() not in (fitted, dragged))
        page.click("#zoom-fit")
        assert dragged != fitted == page.picture()

        mouse.move_to_element(canvas).click().perform()
        page.shows("#cluster", client_of(model).match([0, 0])["cluster"])


def test_the_page_follows_a_model_from_nothing_and_ranks_its_clusters(page, rig):
    model = rig({"refine.clusters": "canopies", "input.time": "at"})
    with serving(model) as site:
        page.open(site.url)
        page.shows("#notices", "No such model")
        page.shows("#map-empty", "No canopies yet")
        model.send_vectors([[0]] * 3 + [[50]] * 2 + [[100]], times=range(1_600_000_000, 1_600_000_006))
        model.run()
        rows = np.zeros(1, activity.ACTIVITY)
        rows["width"], rows["bucket"], rows["counts"], rows["spiking"] = 3600, time.time() // 3600, 5, True
        activity.write(Store(model.settings()), [client_of(model).match([50])["cluster"]], rows)
        for order, captions in [("largest", [0, 50, 100]), ("newest", [100, 50, 0]), ("growing", [50])]:
            page.click(f"[data-choice={order}]")
            page.until(lambda own=captions: page.texts(".leader .mono") == [f"[{x}]" for x in own])
        page.shows(".leader", "spiking")
        page.shows("#cluster", "up to 5 in")
        page.until(lambda: not page.find("#map-empty").is_displayed())


def test_logs_by_group_and_their_text_stays_text(page, rig):
    model = rig(AUTO | {"input.kind": "log", "input.group_by": "app"})
    model.send([{"id": MARKUP, "app": MARKUP, "text": f"said {MARKUP}"}])
    model.send([{"app": "shop", "text": f"order {number} was paid"} for number in range(5)])
    model.run()
    with serving(model) as site:
        page.open(site.url)
        page.shows(".leader", "order <*> was paid")
        page.until(lambda: page.texts("#group option") == ["all", MARKUP, "shop"])
        page.click("#group option:nth-child(2)")
        page.until(lambda: len(page.texts(".leader")) == 1)
        page.until(lambda: page.texts(".members td") == [MARKUP, f"said {MARKUP}"])
        page.shows(".leader", "<b>bold</b>")
        page.match(f"said {MARKUP}")
        page.shows("#answer", client_of(model).clusters(MARKUP)[0]["cluster"])
        ActionChains(page.driver, 0).move_to_element(page.find("#map")).perform()
        page.shows("#tooltip", f"said {MARKUP}")
        page.click("[data-choice=space]")
        page.shows("#legend", "principal axes")
        assert page.texts("main img, main b:not(.bad, .rows b)") == []
        assert page.driver.title == f"{model.name} · stream-canopy"


def test_records_are_shown_field_by_field(page, rig):
    model = rig(AUTO | {"input.kind": "record"})
    model.send(people(300)[0])
    model.run()
    with serving(model) as site:
        page.open(site.url)
        largest = client_of(model).clusters(limit=1)[0]
        page.shows("#cluster", largest["cluster"])
        assert {"id", *largest["examples"][0]["value"]} <= set(page.texts(".members th"))
        page.shows("#legend", "larger for more records")


def test_an_outage_is_shown(driver, rig):
    page = Page(driver)
    with serving(rig(), {"redis.url": f"redis://127.0.0.1:{free_port()}"}) as site:
        page.open(site.url)
        page.shows("#notices", "is unavailable")
    page.shows("#notices", "The server does not answer")
    driver.get("about:blank")
    driver.get_log("browser")


def test_a_browser_gives_the_token_as_a_password(page, blobs_rig):
    with serving(blobs_rig, {"web.token": "s3cret"}) as site:
        page.open(site.url.replace("//", "//anyone:s3cret@"))  # as if typed into the browser's dialog
        page.shows("#records strong", "150")


def test_the_reference_page_works_offline(page, site):
    page.open(f"{site.url}docs")
    page.until(lambda: page.texts("summary > code") == list(site.json("/openapi.json")["paths"]))
    page.click("details:last-child summary")
    page.click("details:last-child button")
    page.shows("details:last-child .result", '"distances"')
