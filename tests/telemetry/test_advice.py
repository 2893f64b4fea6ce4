"""What the dashboard and `stats` advise, from real traffic."""

import pytest

from proxy.config.profile_parser import parse
from proxy.telemetry.advice import profile_lines
from tests.support.backend import TIMER, calls, fails, says
from tests.support.suite import tool

MODEL = 'odd [*] "name"\n\x7f😀'
CLOSED = tool("set_timer", TIMER["function"]["parameters"] | {"additionalProperties": False})
LEAKED = '<tool_call>{"name": "set_timer", "arguments": {"minutes": 7}}</tool_call>'
QUIET = "retries: 0, on_failure: error"


@pytest.mark.parametrize(
    ("profile", "reply", "advice"),
    [
        ("", calls('{"minutes": "7"}'), {}),
        ("observe: true", calls('{"minutes": "7"}'), {"observe": {"observe": False}}),
        ("retries: 4, on_failure: error", calls("{}"), {"retries": {"retries": 0}}),
        ("retries: 0", calls("{}"), {}),
        (QUIET, calls('{"minutes": 7, "x": 1}'), {"unknown-keys": {"unknown_keys": "allow"}}),
        (QUIET, fails(500, {"error": "XML syntax error"}), {}),
        ("", says("", raw=LEAKED, tokens=len(LEAKED)), {"peek": {"peek": "always"}}),
        ("retries: 0", calls("{}", name="nothing"), {"descriptions": {}}),
        (QUIET, calls('{"label": "a', finish="length"), {"cut-off": {}}),
        (QUIET, calls('{"minutes": 0}'), {"descriptions": {}}),
        ("", says("set_timer(minutes=7)"), {"parser": {}}),
        (
            f"{QUIET}, disable: [trailing-comma, flood]",
            calls('{"minutes": 7,}'),
            {"disable": {"disable": ["flood"]}},
        ),
    ],
)
async def test_advice_fits_the_traffic_and_goes_once_followed(
    start, backend, profile, reply, advice
):
    backend.is_a("library", MODEL)
    rig = await start(f"defaults: {{{profile}}}")
    backend.will(reply)
    for _ in range(3):
        async with rig.post(model=MODEL, tools=[CLOSED]):
            pass
    given = (await rig.get("stats"))["advice"]
    assert {row["id"]: row["settings"] for row in given} == advice
    rig.proxy.profiles.current = parse(profile_lines(given).encode(), "p")
    left = (await rig.get("stats"))["advice"]
    assert left == [row for row in given if not row["settings"]]


@pytest.mark.parametrize(
    "name", ["*", "<<", "no", "1.5", "a: b #c", "千问\x85\u2028 😀", "a b" * 60]
)
def test_any_name_survives_as_an_entry_and_as_an_alias(name):
    rows = [{"entry": name, "settings": {"aliases": {key: name}}} for key in ("on", "null")]
    profile = parse(profile_lines(rows).encode(), "p").by_pattern[name]
    assert profile.posture.aliases == {"on": name, "null": name}


def test_models_that_differ_only_in_case_share_an_entry():
    rows = [
        {"entry": "Qwen", "settings": {"retries": 0}},
        {"entry": "qwen", "settings": {"peek": "always"}},
    ]
    profile = parse(profile_lines(rows).encode(), "p").for_model("qwen")
    assert (profile.retries, profile.peek) == (0, "always")
