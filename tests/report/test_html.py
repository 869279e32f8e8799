"""The page, as a browser shows it."""

import re
from dataclasses import replace

import pytest

from helpers.audited import audit, kernel_text
from helpers.commands import vyre
from helpers.support import EXAMPLES, package, program
from vyreir.report.html import render_html
from vyreir.report.model import Failure, Report

HOSTILE = "</code></title><img src=x onerror=alert(1)><script>alert(1)</script>&amp;"
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    package("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)


@pytest.fixture
def show(tab, tmp_path):
    def show(*inputs, scheme="light"):
        path = tmp_path / "report.html"
        assert vyre("audit", *inputs, "--format=html", "-o", path).status == 0
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.as_uri())
        return tab

    return show


def test_a_finding_is_drawn_before_and_after(show):
    page = show(EXAMPLES / "transpose.vyre")
    assert page.locator("article figcaption").all_inner_texts() == [
        "Before: 32 wavefronts, lanes 0-31 take 32 turns at bank 0",
        "After bank-pad: 1 wavefront, no lane waits",
    ]
    before, after = (each.bounding_box() for each in page.locator("article use").all())
    assert before["height"] > 5 * after["height"] > 0
    assert (
        page.locator("summary", has_text="vyre.load %tile")
        .inner_text()
        .endswith("4,096 wavefronts 32\N{MULTIPLICATION SIGN} ideal")
    )


def test_sectors_are_drawn_after_a_rewrite(show):
    page = show(EXAMPLES / "particles.vyre")
    assert page.locator("article figcaption").all_inner_texts()[:2] == [
        "Before: 16 sectors, 128 of 512 bytes used",
        "After vec-pack, store to 'dst': 16 sectors, 512 of 512 bytes used",
    ]


def test_every_access_opens_by_keyboard(show):
    page = show(EXAMPLES / "transpose.vyre")
    page.keyboard.press("Tab")
    assert page.locator("a:focus").inner_text().endswith("transpose.vyre:32:11")
    for _ in range(4):
        page.keyboard.press("Tab")
        picture = page.locator("summary:focus + div svg").first
        assert not picture.is_visible()
        page.keyboard.press("Enter")
        assert picture.is_visible()


def luminance(colour):
    channels = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
    red, green, blue = (c / 12.92 if c < 0.04 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_schemes_are_legible_without_hue(show, scheme):
    page = show(EXAMPLES / "transpose.vyre", scheme=scheme)

    def shade(selector, property):
        style = f"element => getComputedStyle(element).{property}"
        return luminance(page.locator(selector).first.evaluate(style)) + 0.05

    assert (shade("body", "backgroundColor") < 0.5) == (scheme == "dark")
    card = shade("article", "backgroundColor")
    for pair in [
        *((shade(each, "color"), card) for each in ("dd", "dt", "a", ".cost b")),
        (shade(".waits-label", "fill"), shade("rect.waits", "fill")),
        (shade(".served-label", "fill"), shade("rect.served", "fill")),
        (shade("rect.waits", "fill"), shade("rect.served", "fill")),
    ]:
        assert max(pair) / min(pair) >= 4.5


def test_names_and_source_stay_text_and_nothing_is_fetched(show, tab, tmp_path):
    text = kernel_text("x * 32", "data[x]", space="shared").replace("@k", f'@"{HOSTILE}"')
    path = tmp_path / "<img src=x>\"'.vyre"
    path.write_text(text.replace('"m"', f'"{HOSTILE}"').replace('"data"', f'"{HOSTILE}2"'))
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    page = show(path, EXAMPLES / "matmul.vyre")
    assert page.locator("img, script").count() == 0
    assert page.locator("h2").all_inner_texts() == [HOSTILE, "matmul"]
    assert f'vyre.binding "{HOSTILE}"' in page.locator(".listing").first.inner_text()
    assert requests == [page.url]
    broken = "links => links.filter(a => !document.querySelector(a.getAttribute('href'))).length"
    assert page.locator("a, use").evaluate_all(broken) == 0


def test_a_report_of_200_kernels_opens_with_a_table_by_waste(tab, tmp_path):
    strides = [1, 2, 32, 4, 16, 8] * 33 + [1, 1]
    made = {n: audit(kernel_text(f"x * {n}", space="shared")).kernels[0] for n in set(strides)}
    kernels = [replace(made[n], kernel_id=f"k{i}_{n}" * 9) for i, n in enumerate(strides)]
    kernels.append(replace(kernels[1], kernel_id=f"{kernels[1].kernel_id}<int>", findings=()))
    refused = Failure(message="no <b>way</b>", location=None, kernel_id="bad")
    (path := tmp_path / "many.html").write_text(render_html(Report(tuple(kernels), (refused,))))
    tab.goto(path.as_uri())
    assert "200 kernels audited in 201 instances: 165 with" in tab.locator("header").inner_text()
    *rows, last = (row.split("\t") for row in tab.locator("tbody tr").all_inner_texts())
    shares = [f"{1 - 1 / n:.0%}" * (n > 1) for n in sorted(strides, reverse=True)]
    assert [row[2].strip() for row in rows] == shares
    assert rows[0][4].startswith("32-way") and rows[-1][3] == "clean"
    assert last == ["bad", "", "Not audited: no <b>way</b>"]
    assert tab.locator("tbody tr").first.bounding_box()["y"] < 200
    tab.locator("tbody a").nth(150).click()
    heading = tab.locator("section:target h2")
    assert rows[150][0].startswith(heading.inner_text()) and 0 <= heading.bounding_box()["y"] < 50
    tab.locator("section:target .back").click()
    assert 0 <= tab.locator("tbody tr").first.bounding_box()["y"] < 200
    for width in (400, 1280):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_a_kernel_on_one_line_has_a_row_for_each_access(show, tmp_path):
    path = tmp_path / "long.vyre"
    path.write_text(kernel_text("x", "x * 32", space="shared").replace("\n", " "))
    page = show(path)
    first, second = page.locator("summary").all_inner_texts()
    assert first.endswith("1 wavefront") and "32 wavefronts" in second
    assert "\N{HORIZONTAL ELLIPSIS}vyre.load %m[%x]" in first


def test_accesses_at_one_place_do_not_each_show_all_the_others(tmp_path):
    """Every call of an inlined function has the same location."""
    text = kernel_text(*(f"x * 2 + {n // 2 * 128 + n % 2}" for n in range(40)))
    (path := tmp_path / "k.vyre").write_text(text.replace("] : f32", '] : f32 loc("f.cu":1:1)'))
    page = vyre("audit", path, "--format=html").out
    assert 40 <= page.count("After vec-pack") <= 3 * 40
