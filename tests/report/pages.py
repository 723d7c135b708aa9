"""Opens a report in Chromium from a file, as a colleague would."""

from contextlib import contextmanager
from pathlib import Path

from lofar_spark.report.page import write_report


@contextmanager
def opened(browser, run, prices=None, width=1280):
    """Yields the drawn page, and a list that collects whatever it should not have done."""
    url = Path(write_report(run, prices).url).as_uri()
    faults = []
    screen = {"viewport": {"width": width, "height": 900}, "has_touch": width < 500}
    with browser.new_context(offline=True, **screen) as context:
        page = context.new_page()
        page.on("console", lambda m: m.type in ("error", "warning") and faults.append(m.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("request", lambda request: request.url != url and faults.append(request.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        page.wait_for_selector("body[data-drawn]")
        yield page, faults


def column(page, title):
    place = page.locator("#feature-list th").all_text_contents().index(title)
    return page.locator(f"#feature-list td:nth-child({place + 1})").all_text_contents()
