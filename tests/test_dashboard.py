import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.backend import calls

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
MARKUP = "<img src=x onerror=document.title='run'>"


@pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on PATH")
async def test_the_dashboard_shows_traffic_as_text_in_light_and_dark(start, backend):
    rig = await start(capture=True, api_keys=("sk-test",))
    for arguments in ('{"minutes": 7}', f'{{"minutes": "7", "label": "{MARKUP}"}}'):
        backend.will(calls(arguments))
        await rig.ask(model=MARKUP)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=BROWSER)
        page = await browser.new_page(http_credentials={"username": "", "password": "sk-test"})
        urls, errors = [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        await page.goto(f"{rig.url}/_toolmend/")
        await expect(page.locator("#models h3")).to_have_text(MARKUP)
        await expect(page.locator("#models b")).to_have_text(["50%", "100%"])
        await expect(page.locator("#faults td").nth(1)).to_have_text("string-to-number")
        await expect(page.locator("#calls del")).to_have_text(['"', '"'])
        await expect(page.get_by_label("After")).to_contain_text(MARKUP)
        colours = set()
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            colours.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (await page.locator("img").count(), await page.title()) == (0, "toolmend")
        await browser.close()
    assert (len(colours), errors) == (2, [])
    assert all(url.startswith(rig.url) for url in urls)
