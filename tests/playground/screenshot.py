"""Takes the README's picture, of a real reply: `python -m tests.playground.screenshot [MODEL]`.

The page is set in Inter and JetBrains Mono where they are installed.
"""

import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.playground.browser import Playground, chromium
from tests.support.processes import MODEL
from tests.support.server import serving

PICTURE = Path(__file__).parents[2] / "docs/images/playground.png"


def main(model=MODEL):
    with serving(model) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 640}, device_scale_factor=1.25, color_scheme="light")
        playground = Playground(page).open(server.url)
        playground.button("Extract a record").click()
        expect(playground.verdict).to_contain_text("Compiles")
        outcome = playground.ask()
        assert outcome == "Valid", outcome
        playground.message.blur()
        page.screenshot(path=PICTURE)
        print(PICTURE, playground.figures())


if __name__ == "__main__":
    main(*sys.argv[1:])
