"""One real Chromium with one tab, west of Greenwich, whose clock moves only when told to."""

import contextlib
import shutil
from dataclasses import dataclass, field

from playwright.async_api import Page, async_playwright, expect

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
WIDE = {"width": 900, "height": 600}
_CHEAPER = ("--disable-gpu", "--disable-features=RenderDocument,BackForwardCache,PaintHolding")
expect.set_options(timeout=30_000)  # only a failure waits this long

# The page as if its reader had come back to it, with nothing drawn until the proxy answers.
_RETURN = """(query) => {
  document.querySelector("dialog").close();
  history.pushState(null, "", `?${query}`);
  for (const id of ["figures", "notices"]) document.getElementById(id).replaceChildren();
  document.dispatchEvent(new Event("visibilitychange"));
}"""
# Each word outside a code block that is split over two lines.
BROKEN_WORDS = r"""() => {
  const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = texts.nextNode());) {
    if (node.parentElement.closest("pre, .unseen")) continue;
    for (const word of node.data.matchAll(/\p{L}+/gu)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""
# The lowest contrast of any text with its background, as WCAG defines it.
LOWEST_CONTRAST = r"""() => {
  const light = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  return Math.min(...[...document.body.querySelectorAll("*")]
    .filter((node) => [...node.childNodes].some((child) => child.data?.trim()))
    .map((node) => light(getComputedStyle(node).color) / light(behind(node)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@dataclass
class Tab:
    page: Page
    errors: list = field(default_factory=list)

    def __call__(self, selector):
        return self.page.locator(selector)

    async def load(self, url):
        await self.page.goto(url)
        await expect(self("footer")).to_be_attached()

    async def open(self, rig, query=""):
        """Loading costs more than a whole test, so a page that is at this address stays."""
        if not self.page.url.startswith(f"{rig.url}/"):
            await self.page.goto(f"{rig.url}/_toolmend/?{query}")
        else:
            await self.page.evaluate(_RETURN, query)
        await expect(self("footer, #stale").first).to_be_attached()

    async def wait(self, seconds):
        await self.page.clock.run_for(seconds * 1000)

    async def rows(self, selector, cells):
        """The texts of these cells, for each element that the selector finds."""
        texts = "(row) => [...row.querySelectorAll(cells)].map((cell) => cell.textContent)"
        return await self(selector).evaluate_all(f"(rows, cells) => rows.map({texts})", cells)

    async def find(self, request_id):
        await self("#sought").fill(request_id)
        await self.page.keyboard.press("Enter")

    async def examples_of(self, rule):
        await self(f".fault button[value={rule}]").press("Enter")
        await expect(self("dialog article").first).to_be_visible()


@contextlib.asynccontextmanager
async def new_tab():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=BROWSER, args=_CHEAPER)
        page = await browser.new_page(viewport=WIDE, timezone_id="America/Los_Angeles")
        await page.clock.install(time=0)
        await page.clock.pause_at(3600)
        tab = Tab(page)
        page.on("pageerror", lambda error: tab.errors.append(error))
        page.on("console", lambda line: "Policy" in line.text and tab.errors.append(line.text))
        yield tab
        await browser.close()
