"""The page in Chromium: every control, on a desktop and on a phone."""

import random
import re

import pytest

from normaleq import memory
from normaleq.report.document import Report
from normaleq.report.evidence import PURPOSES
from normaleq.study.analysis import advice
from normaleq.text import duration
from tests import browser
from tests.simulated import MACHINE, changed, saved, table, times

pytestmark = pytest.mark.skipif(not browser.CHROMIUM, reason="Chromium is not installed")
SCREENS = pytest.mark.parametrize("screen", [browser.DESKTOP, browser.PHONE], ids=["desk", "phone"])
TABLE = table("quick")
SHOWING = """chart => [...new Set([...chart.querySelectorAll("[data-line]")]
    .filter(part => getComputedStyle(part).display != "none").map(part => part.dataset.line))]"""


def written(folder, *runs):
    (folder / "index.html").write_text(Report(*runs).html, "utf-8")
    return folder / "index.html"


def find_all(page, selector):
    elements = page.locator(selector).all()
    assert elements, f"nothing matches {selector}"
    return elements


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return written(saved(tmp_path_factory.mktemp("page") / "study", TABLE), TABLE)


@SCREENS
def test_the_first_screen_has_the_answer_and_the_plot(file, screen):
    with browser.opened(file, **screen) as page:
        assert "gradient descent overtakes" in page.locator(".answer").first.inner_text()
        assert set(page.locator(".panel:visible").evaluate(SHOWING)) == {
            *("inverse", "cholesky", "qr", "gd")
        }
        for name in ("crossover", "ratio")[: 1 if screen is browser.PHONE else 2]:
            plot = page.locator(f"[data-name={name}] svg")
            assert "crossover ≈" in plot.text_content()
            box = plot.bounding_box()
            assert box["y"] + box["height"] <= screen["viewport"]["height"]


@SCREENS
def test_every_switch_shows_its_line_and_no_more_than_five_show(file, screen):
    flip_each = f"""chart => [...chart.querySelectorAll("input")].flatMap(box => [0, 1].map(() => {{
        box.click();
        return [[...chart.querySelectorAll(":checked")].map(one => one.value), ({SHOWING})(chart)];
    }}))"""
    flip_count = 0
    with browser.opened(file, **screen) as page:
        main = page.locator(".panel:visible")
        main.get_by_label("cg", exact=True).check()
        main.get_by_label("momentum", exact=True).check()
        assert set(main.evaluate(SHOWING)) == {"cholesky", "qr", "gd", "cg", "momentum"}
        main.evaluate("panel => panel.querySelector('input').click()")
        for chart in find_all(page, ".chart"):
            drawn = chart.locator("[data-line]").evaluate_all("all => all.map(g => g.dataset.line)")
            page.evaluate("document.querySelectorAll('.panel').forEach(one => one.hidden = false)")
            assert 0 < len(chart.evaluate(SHOWING)) <= 5
            for ticked, showing in chart.evaluate(flip_each):
                flip_count += 1
                assert set(showing) == set(ticked) & set(drawn) and len(showing) <= 5
    assert flip_count > 20


@SCREENS
def test_every_goal_and_family_can_be_chosen(file, screen):
    with browser.opened(file, **screen) as page:
        goal, problems = page.get_by_label("Goal"), page.locator("#series select").last
        seen = set()
        for wanted in "prediction", "path", "coefficients":
            goal.select_option(wanted)
            for problem in problems.locator("option").all_inner_texts():
                problems.select_option(problem)
                panel = page.locator(".panel:visible")
                title = panel.locator("figure b").first.inner_text()
                assert title == problem + PURPOSES[wanted]
                assert panel.locator("svg:visible").count() == 2
                seen.add(title)
        assert len(seen) == page.locator(".panel").count() > 5
        page.locator(".panel:visible").get_by_label("gd", exact=True).uncheck()
        problems.select_option(index=0)
        assert "gd" not in page.locator(".panel:visible").evaluate(SHOWING)
        for link in find_all(page, "nav a"):
            link.click()
            assert page.locator(":target").count() == 1
        for summary in find_all(page, "summary:visible"):
            summary.click()
        assert page.locator("details[open] table").count() == len(find_all(page, "details table"))
        for link in find_all(page, "a[download]"):
            with page.expect_download() as download:
                link.click()
            assert download.value.path().read_bytes().startswith(b"name,solver,")


@SCREENS
def test_pointing_reads_the_measurement_under_the_pointer(file, screen):
    (row,) = [r for r in TABLE if (r["solver"], r["rows"], r["features"]) == ("qr", 16_000, 800)]
    with browser.opened(file, **screen) as page:
        figure = page.locator("[data-name=crossover]")
        box = figure.locator("[data-line=qr] use").last.bounding_box()
        point = page.touchscreen.tap if screen is browser.PHONE else page.mouse.move
        point(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        reading = figure.locator(".reading")
        assert reading.inner_text() == f"qr\nfeatures, p: 800\ntime: {duration(row['seconds'])}"
        page.locator(".panel:visible").get_by_label("qr", exact=True).uncheck()
        assert not reading.is_visible()


@SCREENS
def test_the_calculator_agrees_with_advise(file, screen, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e9 * MACHINE["memory_gb"])
    source = advice._source(file.parent)
    monkeypatch.setattr(advice, "_source", lambda _: source)
    rng, winners, notes = random.Random(len(screen)), set(), set()
    with browser.opened(file, **screen) as page:
        calculator = page.locator("#calculator")
        selects = calculator.locator("select").all()
        for number in range(60):
            select = selects[number % 4]
            select.select_option(index=rng.randrange(select.locator("option").count()))
            n, p, kappa, accuracy = map(
                float, calculator.locator(".options").inner_text().split()[1::2]
            )
            found = advice.advise(int(n), int(p), kappa, accuracy, file.parent)
            rows = [text.split("\t") for text in calculator.locator("tbody tr").all_inner_texts()]
            assert calculator.locator(".method").inner_text() == found.method
            order = sorted(found.seconds, key=lambda m: (m in found.ruled_out, found.seconds[m]))
            assert [row[1] for row in rows] == [duration(found.seconds[m]) for m in order]
            for name, time, note in rows:
                basis = "extrapolated" if found.extrapolated[name] else "within the measured range"
                assert time == duration(found.seconds[name])
                assert note == found.ruled_out.get(name, basis)
                notes.add(note)
            winners.add(found.method)
    assert len(winners) > 2 and len(notes) > 3


def test_without_javascript_everything_can_still_be_read(file):
    with browser.opened(file, java_script_enabled=False, **browser.PHONE) as page:
        assert page.locator(".panel:visible .lines label:visible").count() == 4
        assert not page.locator("select:enabled:visible, input:visible").count()
        assert page.locator("#calculator .winner").is_visible()
        page.get_by_text("The same plots for other problems").click()
        assert page.locator(".panel:visible").count() == page.locator(".panel").count()


def test_no_jargon_and_no_empty_section(file):
    text = browser.check(file)
    assert not re.search(
        r"tutorial|not measured|share of limit|\bnone\b|None(?! that)|\bnan\b", text
    )
    assert text.index("textbook\nthe normal equation as") < text.index(
        "Which of normaleq's methods"
    )
    few = [row for row in TABLE if row["sweep"] == "samples"]
    headings = re.findall(r"<h[23][^>]*>(.*?)</h", Report(few).html)
    assert not {"Every crossover", "Real problems", "One law", "Memory"} & set(headings)
    assert sum(heading.startswith("“") for heading in headings) == 1


def test_users_text_stays_text(tmp_path):
    name = '</script><b>$x$ "_` &amp; ' + "long" * 20
    rows = changed(TABLE, ["cg"], lambda row: {"solver": name, "kind": "outside"})
    rows = changed(rows, ["svd"], lambda _: {"status": "crashed", "seconds": None, "reason": "<i>"})
    other = [row | {"name": "<u>B</u>"} for row in changed(rows, ["gd"], times(2))]
    with browser.opened(written(tmp_path, rows, other), **browser.PHONE) as page:
        assert page.locator("h1").inner_text() == "“<u>B</u>” against A"
        chart = page.locator(".chart:has([data-name=race])")
        assert name in chart.evaluate(SHOWING)
        chart.get_by_role("checkbox", name=name).uncheck()
        assert chart.evaluate(SHOWING) == ["cholesky"]
        assert not page.locator("u, :not(figure) > b").count()


def test_a_notebook_shows_the_page_in_a_frame(tmp_path):
    (tmp_path / "cell.html").write_text(
        f'<meta charset="utf-8">{Report(table("tiny"))._repr_html_()}', "utf-8"
    )
    with browser.opened(tmp_path / "cell.html", **browser.DESKTOP) as page:
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name="Words").click()
        assert frame.locator("html.js [data-name=crossover] svg").is_visible()
