"""The dashboard in real Chromium, in front of the real proxy."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import shlex
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect

from proxy.config.profile_parser import parse
from proxy.server.process import listen
from proxy.telemetry import capturing
from proxy.telemetry.batch import Addition, Batch, TurnCounts
from proxy.telemetry.store import Store
from tests import conftest
from tests.support import ROOT, wire
from tests.support.backend import TIMER, answer, calls, fails, says, streams
from tests.support.browser import BROKEN_WORDS, BROWSER, LOWEST_CONTRAST, WIDE, new_tab
from tests.support.commands import run, until
from tests.support.suite import tool
from tests.support.traffic import LAP, LOOP, Endless

pytestmark = [
    pytest.mark.skipif(not BROWSER and not os.environ.get("CI"), reason="needs Chromium on PATH"),
    pytest.mark.asyncio(loop_scope="module"),
]
KEY = "sk-test"
SHIPPED = (ROOT / "profiles.yaml").read_text("utf-8")
VALID, QUOTED = calls('{"minutes": 7}'), calls('{"minutes": "7"}')
COMMA, WRONG_KEY = calls('{"minutes": 7,}'), calls('{"mins": 7}')
MARKUP = "<img src=x onerror=document.title='run'>[*]"
LINES = [f"line {number} of a long label" for number in range(200)]
LONG = json.dumps({"minutes": 7, "label": "\n".join(LINES)})
LONG_AND_FAULTY = calls(LONG.replace("line 150 of", 'line "150" of'))


# The browser lives in the module's event loop, so the proxy and its backend must too.
@pytest_asyncio.fixture(loop_scope="module")
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest_asyncio.fixture(loop_scope="module")
async def backend(new_backend):
    return await new_backend()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def only_tab():
    async with new_tab() as tab:
        yield tab


@pytest.fixture
def tab(only_tab):
    yield only_tab
    errors, only_tab.errors = only_tab.errors, []
    assert errors == []


@pytest.fixture(scope="module")
def listener():
    with listen("127.0.0.1", 0) as socket:
        yield socket


@pytest.fixture
def start(start, backend, listener, monkeypatch):
    """Each test's proxy takes over one address. While none runs, it is as if suspended."""
    monkeypatch.setattr(conftest, "listen", lambda *_: listener.dup())
    return start


@pytest.fixture
def send(backend):
    async def send(rig, *script, times=1, headers=None, **fields):
        for _ in range(times):
            backend.will(*script)
            async with rig.post({"x-api-key": KEY, **(headers or {})}, **fields) as response:
                await response.read()

    return send


async def test_with_no_traffic_it_gives_the_urls_and_a_command_that_works(start, backend, tab):
    rig = await start()
    await tab.open(rig)
    await expect(tab("#start")).to_contain_text(f"Requests go on to {backend.url}.")
    base_url, command, _ = await tab("#start pre").all_inner_texts()
    _, url, *_, body = shlex.split(command)
    assert (base_url, url) == (f"{rig.url}/v1", f"{rig.url}/v1/chat/completions")
    backend.will(calls('{"city": "Oslo"}', name="get_weather"))
    async with rig.http.post(url.removeprefix(rig.url), json=json.loads(body)):
        await tab.wait(5)
    await expect(tab("#verdict")).to_contain_text("every call was valid as sent")


async def test_faults_are_ranked_over_all_models_and_none_is_hidden_unsaid(start, send, tab):
    rig = await start("defaults: {retries: 0}")
    for model, times in (("a", 5), ("b", 5), ("c", 6)):
        await send(rig, COMMA, times=times, model=model)
    await send(rig, QUOTED, times=6, model="d")
    rare = "{minutes: 7}", '{"minutes": 7', '{"Minutes": 7}', '"minutes": 7}', '{"minutes": [7]}'
    await send(rig, calls(*rare, *rare, '{"minutes": 0}'))
    await tab.open(rig)
    rows = await tab.rows(".fault", ".count, h3")
    assert rows[:2] == [
        ["16", "Removed a trailing comma trailing-comma"],
        ["6", "Unquoted a number string-to-number"],
    ]
    assert (len(rows), rows[-1][1]) == (7, "A value does not fit the schema invalid-value")
    await tab.page.get_by_role("button", name="Show all 8 faults").click()
    await expect(tab(".fault")).to_have_count(8)
    await tab.examples_of("trailing-comma")
    await expect(tab("dialog")).to_contain_text(re.compile("with --capture.*A made-up example"))


async def test_each_fault_leads_to_its_own_examples(start, send, tab):
    rig = await start("defaults: {disable: [flood]}", capture=True)
    await send(rig, calls(*['{"minutes": 7,}'] * 100))
    await send(rig, calls(*(f'{{"label": "{number}"}}' for number in range(17))))
    await tab.open(rig)
    await tab.examples_of("missing-required")
    await expect(tab(".example h3")).to_have_text(["Refused set_timer"] * 17)
    await expect(tab(".example").first).to_contain_text("with 2 re-asks")
    await tab.page.keyboard.press("Escape")
    await tab.examples_of("trailing-comma")
    await expect(tab(".example")).to_contain_text("49 more just like it")
    await expect(tab(".lead")).to_contain_text("50 of the 100 calls kept")
    await expect(tab("del")).to_have_text(",")
    command = await tab(".replay code").inner_text()
    assert "trailing-comma" in (await run(*shlex.split(command)[1:])).output


async def test_observed_calls_would_be_repaired_and_were_not(start, send, tab):
    rig = await start("defaults: {observe: true}", capture=True)
    for reply in (VALID, COMMA, COMMA, WRONG_KEY):
        await send(rig, reply)
    await tab.open(rig)
    await expect(tab("#verdict")).to_contain_text("would have repaired 2 of 3 faulty turns")
    assert await tab.rows("#shares div", "dt, dd") == [
        ["Valid without toolmend", "25%"],
        ["Valid with it", "25%"],
        ["Would be valid", "75%"],
    ]
    await expect(tab(".fault .legend")).to_have_text(["2 would be repaired", "1 would be refused"])
    await expect(tab("#last-resort")).to_contain_text("None")
    await expect(tab("#advice pre")).to_contain_text("observe: false")
    await tab.examples_of("trailing-comma")
    await expect(tab(".chip")).to_have_text("Would be repaired")
    await expect(tab(".request")).to_have_text(
        [
            re.compile("^Would be refused .*Would be refused: missing-required in set_timer"),
            *[re.compile("^Would be repaired .*Would be repaired: trailing-comma in set_timer$")]
            * 2,
        ]
    )
    printed = (await run("stats", "--store", "store.db")).output
    assert re.search(r"set_timer +4 +1 +0 +0 +0 +2 +1 *\n", printed)
    assert re.search("trailing-comma +would be repaired", printed)


async def test_a_call_saved_by_a_reask_is_one_example(start, send, tab):
    rig = await start(capture=True)
    await send(rig, WRONG_KEY, calls("{}"), VALID)
    await tab.open(rig)
    await expect(tab("#helping .legend")).to_have_text("1 saved by a re-ask")
    assert await tab.rows("#reasks", "b") == [["2", "1", "30"]]
    await tab.examples_of("missing-required")
    assert await tab.rows(".example", ".chip, figcaption, figure pre") == [
        [
            "Saved by a re-ask",
            *("Before: as it came", 'set_timer {"mins": 7}'),
            *("After: delivered, after asking again", 'set_timer {"minutes": 7}'),
        ]
    ]


async def test_a_tool_goes_by_its_name_and_a_value_is_no_name(start, send, tab):
    rig, names = await start(capture=True), ["github/create_issue", "t" * 70]
    tools = [tool(name, TIMER["function"]["parameters"]) for name in names]
    for name in (*names, "hunter2"):
        await send(rig, calls('{"minutes": "7"}', name=name), tools=tools)
    await tab.open(rig)
    await expect(tab(".fault").first).to_contain_text(f"In {names[0]}, {names[1]}")
    await expect(tab(".fault").last).to_contain_text("In (undeclared)")
    await expect(tab("main")).not_to_contain_text("hunter2")
    await tab.examples_of("string-to-number")
    await expect(tab(".after pre")).to_have_text([f'{n} {{"minutes":7}}' for n in names[::-1]])
    await expect(tab("del, ins")).to_have_text(['"'] * 4)


async def test_the_figures_and_days_are_those_of_stats(start, send, tab, tmp_path):
    rig, now, earlier = await start(), int(time.time()) // 60 * 60, Batch()
    sums = TurnCounts(400, 399, 399, reasks=1)
    earlier.counts[Addition("turns", now - 2 * 86400, "large", (), sums)] = 1
    with contextlib.closing(Store(tmp_path / "store.db", retention_days=30)) as store:
        store.write(earlier)
    await send(rig, VALID, times=5, model="small")
    await send(rig, QUOTED, times=3, model="small")
    await tab.open(rig)
    models = await tab.rows("#models tbody tr", "button, b")
    days = await tab.rows("#timeline tbody tr", "th, td")
    assert models == [["large", "400", "99.7%", "99.7%", "1"], ["small", "8", "62.5%", "100%", "0"]]
    assert days[-1][0] == f"{datetime.fromtimestamp(now - 2 * 86400, UTC):%Y-%m-%d}"

    command = await tab("footer code").last.inner_text()
    printed = (await run(*shlex.split(command)[1:])).output
    lines = [line.split() for line in printed.splitlines()]
    faults = await tab.rows(".fault", "code, .count")
    for cells in (*models, *days, *([rule, count] for count, rule in faults)):
        assert cells in [line[: len(cells)] for line in lines]
    without, proxied = await tab("#shares dd").all_inner_texts()
    assert f"408 turns: {without} ok without the proxy, {proxied} with it." in printed


async def test_the_worst_model_comes_first(start, send, tab):
    rig = await start("defaults: {retries: 0}")
    for number in range(25):
        await send(rig, VALID, times=2, model=f"healthy-{number}")
    await send(rig, WRONG_KEY, model="hopeless")
    await tab.open(rig)
    assert (await tab.rows("#models tbody tr", "button, b"))[0][:4] == ["hopeless", "1", "0%", "0%"]
    await tab.page.get_by_role("button", name="Show all 26 models").click()
    await expect(tab("#models tbody tr")).to_have_count(26)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"store": None}, "The store is off. With --no-store"),
        ({"store": Path("file/s.db")}, "The store cannot be written."),
        ({"store": Path("file")}, "cannot be read: file is not a database"),
        ({"relay_only": True}, "Repair is off."),
    ],
)
async def test_it_says_why_nothing_is_counted(start, send, tab, settings, words):
    Path("file").write_bytes(b"not a database" * 100)
    rig = await start(**settings)
    await send(rig, COMMA)
    await tab.open(rig)
    await expect(tab("#notices")).to_contain_text(words)
    await expect(tab("body")).not_to_contain_text("No tool calls")


async def test_figures_are_stale_while_the_proxy_is_suspended(start, send, tab, cleanup):
    rig = await start()
    await send(rig, COMMA)
    await tab.open(rig, "since=1h")
    await cleanup.aclose()
    await tab("[value='24h']").check()
    await expect(tab("main")).to_have_class("stale")
    await tab.wait(3)
    await expect(tab("#stale")).to_contain_text("not answering. They are for the last hour, as of")
    await start(relay_only=True)  # so that it asks nothing of the backend, which has gone too
    await expect(tab("#basis")).to_contain_text("the last 24 hours")
    await expect(tab("#stale, main.stale")).to_have_count(0)


async def test_a_phone_shows_whole_words_in_light_and_dark(start, send, tab):
    rig = await start("profiles: {watched: {observe: true}}", capture=True)
    for model in ("hf.co/unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M", "watched"):
        for reply in (VALID, LONG_AND_FAULTY, WRONG_KEY):
            await send(rig, reply, times=3, model=model)
    await tab.page.set_viewport_size({"width": 360, "height": 740})
    try:
        await tab.open(rig)
        await tab.examples_of("inner-quotes")
        await expect(tab(".example")).to_have_count(2)
        assert await tab.page.evaluate(BROKEN_WORDS) == []
        assert await tab("html, dialog").evaluate_all("n => n.map(e => e.scrollWidth)") == [360] * 2
        backgrounds = set()
        for scheme in ("dark", "light"):
            await tab.page.emulate_media(color_scheme=scheme)
            backgrounds.add(await tab("body").evaluate("e => getComputedStyle(e).background"))
            assert await tab.page.evaluate(LOWEST_CONTRAST) >= 4.5
        assert len(backgrounds) == 2
    finally:
        await tab.page.set_viewport_size(WIDE)


async def test_an_example_shows_its_change_and_stays_put_while_traffic_flows(start, send, tab):
    rig = await start(capture=True)
    await send(rig, LONG_AND_FAULTY)
    await tab.open(rig)
    await tab.examples_of("inner-quotes")
    await expect(tab(".after ins")).to_have_text(['\\"'] * 2)
    await expect(tab(".after ins").last).to_be_in_viewport()
    await tab(".after summary").first.click()
    await tab(".after pre").evaluate(
        "pre => { pre.focus(); pre.scrollTop = 900; getSelection().selectAllChildren(pre); }"
    )
    place = "[document.activeElement.scrollTop, String(getSelection()).length > 3000]"
    await send(rig, COMMA, times=3)  # it overtakes the fault that is being read
    await send(rig, LONG_AND_FAULTY, model="another")
    await tab.wait(5)
    await expect(tab(".fault .count")).to_have_text(["3", "2"])
    assert (await tab.page.evaluate(place), await tab(".example").count()) == ([900, True], 1)
    await tab.page.keyboard.press("Escape")
    opener = tab.page.get_by_role("button", name="of inner-quotes")
    await expect(opener).to_be_focused()
    await send(rig, LONG_AND_FAULTY, times=2)
    await tab.wait(5)
    await expect(tab(".fault .count")).to_have_text(["4", "3"])
    await expect(opener).to_be_focused()


async def test_a_paused_page_holds_still(start, send, tab):
    rig = await start()
    await send(rig, COMMA)
    await tab.open(rig)
    await tab("#pause").press("Enter")
    await send(rig, COMMA)
    await tab.wait(10)  # any request would begin, and run out of patience, within this
    await expect(tab("#updated")).to_contain_text("Paused at")
    assert (await tab(".fault .count").inner_text(), await tab("#stale").count()) == ("1", 0)
    await tab("#pause").press("Enter")
    await expect(tab(".fault .count")).to_have_text("2")


async def test_the_url_keeps_the_period_and_examples_follow_it(start, send, tab, monkeypatch):
    rig, earlier = await start(capture=True), time.time() - 7200
    with monkeypatch.context() as patch:
        patch.setattr(capturing, "time", lambda: earlier)
        await send(rig, calls('{"minutes": 1,}'))
    await send(rig, COMMA)
    await tab.load(f"{rig.url}/_toolmend/?since=1h&fault=trailing-comma")
    await expect(tab(".before pre")).to_have_text(['set_timer {"minutes": 7,}'])
    await tab.page.get_by_role("button", name="Close").click()
    await tab("[value='24h']").check()
    await expect(tab.page).to_have_url(f"{rig.url}/_toolmend/?since=24h")
    await expect(tab("#basis")).to_contain_text("24 hours")
    await tab.examples_of("trailing-comma")
    date = f"{datetime.fromtimestamp(int(earlier), UTC):%Y-%m-%d %H:%M:%S} UTC"
    await expect(tab(".example time").nth(1)).to_have_text(date)
    await tab.page.go_back()
    await expect(tab("dialog")).to_be_hidden()
    await tab.page.go_back()
    await expect(tab("[value='1h']")).to_be_checked()


async def test_it_shows_what_was_recognised_mended_and_advised(start, backend, send, tab, tmp_path):
    backend.is_a("llamacpp")
    rig, opencode = await start("profiles: {'m*': {retries: 0}}"), {"User-Agent": "opencode/1"}
    await send(rig, WRONG_KEY, times=3, headers=opencode)
    rejection = fails(400, {"error": {"message": "invalid message content type: <nil>"}})
    history = [{"role": "assistant", "content": None}, {"role": "user", "content": "Go."}]
    await send(rig, rejection, VALID, headers=opencode, messages=history)
    await tab.open(rig)
    await expect(tab("#models th small")).to_have_text("opencode → llama.cpp")
    assert await tab.rows("#last-resort li, #request li", ":scope > *") == [
        ["3", "Sent the coaching as a call to toolmend_error tool"],
        ["1", "Wrote an empty string for null content null-content"],
    ]
    offered = parse((await tab("#advice pre").inner_text()).encode(), "p")
    assert offered.by_pattern["m*"].posture.aliases == {"mins": "minutes"}


async def test_it_shows_stalls_and_open_requests(start, backend, send, tab):
    rig, endless = await start(), Endless(says(LOOP))
    await send(rig, endless, VALID, stream=True, max_tokens=8000)
    backend.will(writing := Endless(calls(wire.Split(['{"label": "', LAP, '"}']))))
    async with rig.post({"X-Request-Id": "mine"}, stream=True):
        await tab.open(rig)
        await expect(tab("#open tbody tr")).to_contain_text(re.compile("mine.*Holding.*held"))
        writing.resume.set()
    await expect(tab(".stall")).to_contain_text(
        "The turn went on in 1 of 1. 1 stopped early, which spared up to 5,760 tokens."
    )


async def rewrite(rig, text):
    """Change the profiles file, and wait until the proxy has looked at it."""
    file = rig.proxy.profiles
    before = file.current, file.error
    file.path.write_text(text)
    await until(lambda: file.current is not before[0] or file.error != before[1])


def offered(tab):
    return tab("#advice li h3")


async def test_advice_that_is_pasted_mends_the_fault_and_all_of_it_goes(start, send, tab):
    rig = await start(SHIPPED)
    await send(rig, WRONG_KEY, times=3)
    await tab.open(rig)
    titles = ["Say what an unknown key means m", "Stop asking again m"]
    await expect(offered(tab)).to_have_text(titles)
    await expect(tab("#in-use")).to_contain_text(str(rig.proxy.profiles.path))
    snippet = await tab("#advice pre").first.inner_text()

    await rewrite(rig, f"{SHIPPED}{snippet}\n    retrys: 1\n")
    await tab.open(rig)
    await expect(tab("#profiles")).to_contain_text(re.compile(r"yaml:\d+: unknown key 'retrys'"))
    await expect(offered(tab)).to_have_count(2)

    await rewrite(rig, SHIPPED + snippet)
    await send(rig, WRONG_KEY)
    await tab.open(rig)
    await expect(tab("#helping .legend")).to_have_text("1 repaired3 refused")
    await expect(tab("#profiles, #advice li")).to_have_count(0)


@pytest.mark.parametrize(
    ("arguments", "others", "advice"),
    [
        ('{"x": 1, "y": 2, "minutes": 0}', False, ["Make the tools easier to call m"]),
        ('{"label": "a", "x": "soon"}', False, []),
        ('{"mins": 7}', True, []),
        ('{"x": 1, "minutes": 7}', False, ["Let extra keys through m"]),
    ],
)
async def test_a_setting_is_offered_only_if_it_mends_the_call(
    start, send, tab, arguments, others, advice
):
    text = "defaults: {retries: 0, on_failure: error}\n"
    rig = await start(text)
    tools = [tool("set_timer", TIMER["function"]["parameters"] | {"additionalProperties": others})]
    await send(rig, calls(arguments), times=3, tools=tools)
    await tab.open(rig)
    await expect(offered(tab)).to_have_text(advice)
    for snippet in await tab("#advice pre").all_inner_texts():
        await rewrite(rig, text + snippet)
        await send(rig, calls(arguments), tools=tools)
        await tab.open(rig)
        await expect(tab("#helping .legend")).to_contain_text("1 invalid, and let through")
        await expect(tab("#shares .without dd")).to_have_text("0%")
        await expect(offered(tab)).to_have_count(0)


async def test_it_says_whether_it_observes_now(start, send, tab):
    text = "profiles:\n  m: {observe: true}\n"
    rig = await start(text)
    await send(rig, COMMA)
    await tab.open(rig)
    await expect(tab(".fault h3")).to_contain_text("Would have removed a trailing comma")
    await expect(tab("#observing")).to_contain_text("in: m")
    await rewrite(rig, text + await tab("#advice pre").inner_text())
    await tab.open(rig)
    await expect(tab("#verdict")).to_contain_text("Repair is on now.")
    await expect(tab("#observing, #advice li")).to_have_count(0)
    await send(rig, COMMA, times=2)
    await rewrite(rig, text)
    await tab.open(rig)
    await expect(tab("#verdict")).to_contain_text(re.compile("^It is only observing now.*saved 2"))


async def test_coaching_beside_a_valid_call_is_no_ended_run(start, send, tab):
    rig = await start("defaults: {retries: 0, on_failure: message}")
    await send(rig, calls('{"minutes": 7}', "{}"), times=3)
    await tab.open(rig)
    await expect(tab("#last-resort li")).to_contain_text("beside a valid call, so the run went on")
    await expect(offered(tab)).to_have_count(0)


async def test_it_says_what_it_ranks_by(start, send, tab):
    rig = await start("defaults: {retries: 0}")
    await send(rig, COMMA, times=5, model="sloppy")
    await send(rig, VALID, times=4, model="steady")
    await send(rig, WRONG_KEY, model="steady")
    await tab.open(rig)
    assert await tab.rows("#models tbody tr", "button, .counts") == [
        ["steady", "1 faulty, 1 not saved"],
        ["sloppy", "5 faulty, 0 not saved"],
    ]
    await expect(tab("#models")).to_contain_text(
        "Ranked by the share of turns that were faulty and not saved"
    )


@pytest.mark.parametrize(
    ("model", "reply", "words"),
    [
        ("gpt-4o", VALID, "only being relayed.*1 request only relayed, under repair: false"),
        ("m", fails(500, {"error": "out of memory"}), "Requests are failing.*1 request failed"),
    ],
)
async def test_it_says_why_traffic_has_no_figures(start, send, tab, model, reply, words):
    rig = await start(SHIPPED)
    await send(rig, reply, model=model)
    await tab.open(rig)
    await expect(tab("#start")).to_contain_text(re.compile(words))


async def test_it_finds_a_request_by_its_id(start, send, tab):
    rig = await start(capture=True)
    await send(rig, WRONG_KEY, VALID, headers={"X-Request-Id": "job-42"})
    await send(rig, COMMA, times=5)
    await tab.open(rig)
    await expect(tab(".request")).to_have_count(4)
    await tab.find(" job-42 ")
    await expect(tab(".request")).to_have_text(
        re.compile("Saved by a re-ask job-42.*1 re-ask.*chatcmpl-1.*missing-required in set_timer")
    )
    await expect(tab("#requests .example")).to_contain_text("toolmend report 1 ")
    await tab.find(MARKUP)
    await expect(tab("#requests")).to_contain_text("No request with this id")
    await tab.page.get_by_role("button", name="Show the latest").press("Enter")
    await expect(tab("#sought")).to_have_value("")
    await expect(tab("#sought")).to_be_focused()
    await tab(".request button").first.press("Enter")
    await expect(tab(".request")).to_have_count(1)
    await expect(tab("#sought")).to_have_value(await tab(".request button").inner_text())
    await expect(tab("#sought")).to_be_focused()


async def test_a_client_that_times_out_during_a_reask_is_found(
    start, backend, tab, caplog, chat_mode
):
    caplog.set_level("INFO", "toolmend")
    rig, reasked = await start(access_log=True, capture=True), asyncio.Event()

    async def never(_):
        reasked.set()
        await asyncio.Event().wait()

    for number in itertools.count():  # on a busy machine the SDK may give up before the re-ask
        backend.will(WRONG_KEY, never)
        id = f"job-{number}"
        # Once a stream has begun, the SDK lets its HTTP library's own exception through.
        with pytest.raises(check=lambda error: "Timeout" in type(error).__name__):
            await rig.ask(chat_mode, timeout=0.15 * 2**number, extra_headers={"X-Request-Id": id})
        await until(lambda: not rig.proxy.telemetry.open_requests)
        if reasked.is_set():
            break
    assert "499 outcome=refused model=m reasks=1 " in caplog.text
    await tab.open(rig)
    await tab.find(id)
    await expect(tab(".request h3")).to_have_text(f"Refused, asked again, and the client left {id}")
    assert (await tab(".request p").all_inner_texts())[1:] == [
        "Refused: missing-required in set_timer at $.minutes",
        "Re-ask 1 was cut short: the client left.",
        "Last resort: sent nothing, since the client left during a re-ask.",
    ]
    await expect(tab("#helping .legend")).to_have_text("1 refused")
    await expect(tab("#last-resort li")).to_have_text([re.compile("^1Sent nothing")])
    await expect(tab("#requests .after")).not_to_contain_text("the client got")


async def test_one_request_shows_its_whole_story_and_nothing_else(start, send, tab):
    rig = await start("defaults: {on_failure: message}")
    await send(rig, fails(500, {"error": "out of memory"}))
    busy = fails(500, {"error": "out of memory"})
    await send(rig, WRONG_KEY, calls("{}"), busy, headers={"X-Request-Id": "job"})
    await tab.open(rig)
    await tab.find("job")
    await expect(tab(".request p")).to_have_text(
        [
            re.compile("status 200 .* 2 re-asks"),
            "Refused: missing-required in set_timer at $.minutes",
            "Re-ask 1, refused: missing-required in set_timer at $.minutes",
            "Re-ask 1 had a fault too.",
            "Re-ask 2 failed: the backend gave no usable answer.",
            "Last resort: sent the coaching as text, which ends an agent's run.",
        ]
    )
    await expect(tab("#requests")).not_to_contain_text("own error")
    await expect(tab("#troubles")).to_contain_text(re.compile("^What failed.*own error"))


async def test_an_open_request_is_found_and_followed_and_moves_nothing(start, backend, tab):
    rig, resume = await start(), asyncio.Event()

    async def slow(request):
        await resume.wait()
        return await answer(request, VALID)

    await tab.open(rig)
    place = "node => node.offsetTop - document.getElementById('start').offsetHeight"
    before = await tab("#requests").evaluate(place)
    backend.will(slow)
    asking = asyncio.ensure_future(rig.ask(extra_headers={"X-Request-Id": "_job"}))
    await until(lambda: backend.seen)
    await tab.find("_job")
    await expect(tab(".request h3")).to_have_text("Still open: waiting for the backend _job")
    await tab.wait(5)
    await expect(tab("#open tbody tr")).to_have_count(1)
    assert await tab("#requests").evaluate(place) == before
    resume.set()
    await asking
    await tab.wait(5)
    await expect(tab(".request h3")).to_have_text("Delivered _job")
    await expect(tab("#sought")).to_be_focused()


@pytest.mark.parametrize("profile", ["observe: true", "repair: false"])
async def test_a_stream_that_is_only_relayed_shows_a_growing_count(start, backend, tab, profile):
    rig, gates = await start(f"defaults: {{{profile}}}"), asyncio.Queue()
    comment = ":" + "x" * 97 + "\n\n"
    backend.will(streams(*(comment, lambda _: gates.get()) * 2))
    async with rig.post(stream=True) as response:
        for count in (100, 200):
            await response.content.readexactly(100)
            await tab.open(rig)
            await expect(tab("#open td").last).to_have_text(f"{count} bytes")
            gates.put_nowait(None)


async def test_it_does_not_offer_all_requests_when_there_are_more(start, send, tab):
    rig = await start()
    await send(rig, COMMA, times=51)
    await tab.open(rig)
    await expect(tab("#requests .more")).to_have_text("Show 50 requests (there are more)")


async def test_the_banner_names_the_models_that_are_still_repaired(start, tab):
    await tab.open(await start("defaults: {observe: true}\nprofiles: {m: {observe: false}}"))
    await expect(tab("#observing")).to_have_text(
        re.compile("^It only observes some models.*in: defaults. Calls are still repaired in: m.$")
    )


async def test_two_pieces_of_advice_apply_as_copied_and_say_whom_they_change(start, send, tab):
    text = "profiles:\n  'm*': {on_failure: error}\n"
    rig = await start(text)
    await send(rig, WRONG_KEY, times=3)
    await send(rig, VALID, model="mini")
    await tab.open(rig)
    scope = "This changes every model that uses the entry m*, including mini."
    await expect(tab("#advice .scope")).to_have_text([scope] * 2)
    copied = await tab("#advice [data-action=copy]").evaluate_all("all => all.map(b => b.value)")
    await rewrite(rig, text + "".join(copied))
    profile = rig.proxy.profiles.current.for_model("m")
    assert (profile.retries, profile.posture.aliases) == (0, {"mins": "minutes"})


async def test_a_profiles_file_that_was_moved_away_is_not_named_as_in_use(start, tab):
    rig = await start()
    rig.proxy.profiles.path.rename("elsewhere.yaml")
    await tab.open(rig)
    await expect(tab("#profiles-missing")).to_contain_text("The profiles file is gone.")
    await expect(tab("footer")).not_to_contain_text(re.compile("in use|--profiles"))


async def test_traffic_stays_text(start, send, tab):
    rig = await start(capture=True)
    tools = [tool(MARKUP, TIMER["function"]["parameters"])]
    reply = calls(f'{{"minutes": "7", "label": "{MARKUP}"}}', name=MARKUP)
    await send(rig, reply, model=MARKUP, tools=tools)
    await send(rig, VALID, model=MARKUP.replace("[*]", "*"))
    await tab.open(rig)
    await tab.page.get_by_role("button", name=MARKUP).click()
    await expect(tab("#models tbody button")).to_have_text([MARKUP])
    await tab.examples_of("string-to-number")
    await expect(tab(".after pre")).to_have_text(f'{MARKUP} {{"minutes":7,"label":"{MARKUP}"}}')
    assert (await tab("img").count(), await tab.page.title()) == (1, "toolmend")  # our icon
    markup = "() => { try { document.body.innerHTML = '<b>'; } catch (e) { return e.name; } }"
    assert await tab.page.evaluate(markup) == "TypeError"
    async with rig.http.get("/_toolmend/") as response:  # and `tab` fails on any breach of it
        policy = response.headers["Content-Security-Policy"]
    assert set(re.findall(r" ('[^']*'|\S*[:*]\S*)", policy)) == {"'none'", "'self'", "'script'"}


async def test_a_diff_loses_nothing_of_either_text(start, tab):
    await tab.open(await start())
    texts = ["", "a", "a b a", '{"a": 1,}', "b a\nb\\n a", "é 😀"]
    pairs = [*itertools.product(texts, texts), (LONG, LONG.replace("0 of", "0"))]
    sides = """async (pairs) => {
      const { compared, foldedPieces } = await import("./diff.js");
      const side = (pair, omitted) => foldedPieces(compared(...pair))
        .filter((piece) => piece.kind !== omitted).flatMap((piece) => piece.tokens).join("");
      return pairs.map((pair) => [side(pair, "added"), side(pair, "removed")]);
    }"""
    assert await tab.page.evaluate(sides, list(map(list, pairs))) == list(map(list, pairs))


async def test_behind_a_key_it_works_until_the_proxy_stops(start, send, tab, cleanup, monkeypatch):
    monkeypatch.setattr(conftest, "listen", listen)  # an address that goes when the proxy does
    rig = await start(api_keys=(KEY,))
    await tab.load(rig.url.replace("//", f"//me:{KEY}@") + "/_toolmend/")
    assert 'status="401"' in (rig.proxy.telemetry.metrics.render()).decode()  # the browser's own
    await expect(tab("#start h2")).to_have_text("Waiting for the first tool call")
    await send(rig, COMMA, headers={"x-api-key": "wrong", "X-Request-Id": "-job"})
    await tab.find("-job")
    await expect(tab(".request h3")).to_have_text("Failed with invalid_api_key -job")
    await cleanup.aclose()
    await tab("[value='30d']").check()
    await expect(tab("#stale")).to_contain_text(re.compile("cannot be reached.*the last 7 days"))
    await expect(tab("main")).to_have_class("stale")
