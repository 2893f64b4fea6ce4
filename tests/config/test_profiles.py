import asyncio
from pathlib import Path

import pytest

from bench.processes import free_port
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import ProfileError, parse
from proxy.model.profile import Profile, Profiles
from tests.support import ROOT, wire
from tests.support.backend import SEVEN, TIMER, calls, fails, says
from tests.support.suite import tool

QUOTED = calls('{"minutes": "7"}')
SAVED = """# Café
defaults:
  rescue: off
profiles:
  llama3.1:8b:
    repair: no
  3.10: {retries: 0}
"""


def test_the_shipped_file_states_the_built_in_defaults():
    shipped = (ROOT / "profiles.yaml").read_text()
    assert parse(shipped.encode(), "p").defaults == Profile()
    example = shipped.replace('  # "', '  "').replace("  #   ", "    ").replace("api_key_env", "# ")
    assert parse(example.encode(), "p").for_model("Qwen3-8B").tools == {"read", "edit", "bash"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_people_save_them(encoding, newline):
    profiles = parse(SAVED.replace("\n", newline).encode(encoding), "p")
    assert profiles.for_model("LLAMA3.1:8b") == Profile(repair=False, rescue=False)
    assert (profiles.for_model("3.10").retries, profiles.for_model("3.1").retries) == (0, 2)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be", "utf-32"])
def test_another_encoding_is_named_as_the_cause(encoding):
    with pytest.raises(ProfileError, match=r"p:1: .*save .*as UTF-8"):
        parse(SAVED.encode(encoding), "p")


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "defaults:\nprofiles:\n"])
def test_an_empty_file_means_the_defaults(text):
    assert parse(text.encode(), "p") == Profiles()


def test_exact_beats_glob_and_longer_beats_shorter():
    text = b'profiles: {"*": &a {retries: 1}, "qwen*-long": {}, "qwen*": {<<: *a}, "Qwen-long": {}}'
    profiles = parse(text, "p")
    assert profiles.matches("qwen-long") == ["Qwen-long", "qwen*-long", "qwen*", "*"]
    assert profiles.for_model("qwen3").retries == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defaults:\n  retrys: 1", "p:2: unknown key 'retrys'; did you mean 'retries'?"),
        ("default: {}", "p:1: unknown key 'default'; did you mean 'defaults'?"),
        ("defaults:\n  retries: 1\n  retries: 2", "p:3: 'retries' is given twice; keep one"),
        ("defaults: {}\ndefaults: {}", "p:2: 'defaults' is given twice"),
        ("profiles:\n  a: {}\n  A: {}", "p:3: 'A' is given twice"),
        ("defaults:\n  retries: two", "p:2: retries: expected a whole number from 0 to 10"),
        ("defaults:\n  repair: maybe", "p:2: repair: expected true or false"),
        (
            "defaults:\n  disable:\n  - trailing_comma",
            "p:3: disable: unknown rule id 'trailing_comma'; did you mean 'trailing-comma'?",
        ),
        ("defaults:\n  on_failure: x", "use one of auto, tool, call, message, error, pass"),
        ("defaults:\n  client: codx", "p:2: client: unknown value 'codx'; did you mean 'codex'?"),
        ('\ndefaults: {tools: ["\\U0011FFFF"]}', "p:2: a \\U escape is beyond Unicode"),
        ('defaults: {tools: ["\\UFFFFFFFF"]}', "p:1: a \\U escape is beyond Unicode"),
        ("defaults:\n  tools: read", "p:2: tools: expected a list"),
        ("defaults:\n  upstream: ftp://a", "p:2: upstream: expected an http(s) URL"),
        ("defaults:\n  api_key_env: NOT_SET", "the variable NOT_SET is not set"),
        ("defaults:\n  api_key_env: sk-pasted", "the variable that it names is not set"),
        ("defaults:\n  tool_repairs: {a: {fields: [b]}}", "p:2: tool_repairs: expected both keys"),
        ("defaults:\n\tretries: 1", "Indent with spaces"),
        ("profiles:\n  *coder: {}", "Put quotes around"),
        ("profiles:\n  “a*”: {}", "p:2: “a*” has curly quotes"),
        ("version: 2", "p:1: this toolmend reads version 1"),
        ("\n# \x00", "p:2: character U+0000"),
    ],
)
def test_a_mistake_has_its_file_line_and_a_suggestion(text, message):
    with pytest.raises(ProfileError) as caught:
        parse(text.encode("utf-8-sig"), "p")
    assert message in str(caught.value)


def test_the_file_is_found_by_flag_then_folder_then_xdg(tmp_path):
    assert ProfileFile(None, None).path is None
    (tmp_path / "config/toolmend").mkdir(parents=True)
    for retries, path in enumerate(
        ("config/toolmend/profiles.yaml", "profiles.yaml", "mine.yaml"), 3
    ):
        Path(path).write_text(f"defaults: {{retries: {retries}}}")
        given = Path(path) if path == "mine.yaml" else None
        assert ProfileFile(given, None).current.defaults.retries == retries


async def test_a_change_is_picked_up_and_a_mistake_is_not(rig, backend, tmp_path, caplog):
    backend.will(QUOTED)
    (tmp_path / "profiles.yaml").write_text("defaults: {repair: false}")
    async with asyncio.timeout(10):
        while (await rig.ask()).calls == SEVEN:
            await asyncio.sleep(0.05)
        (tmp_path / "profiles.yaml").write_text("defaults: {repair: true}\nprofiles: [")
        while "profiles.yaml:2" not in caplog.text:
            await asyncio.sleep(0.05)
    assert (await rig.ask()).calls == [("set_timer", {"minutes": "7"})]


async def test_keys_reach_the_cascade(start, backend, mode):
    rig = await start(
        """
        defaults: {aliases: {mins: minutes}, retries: 0}
        profiles:
          "raw*": {repair: false}
          picky: {disable: [string-to-number], rescue: false}
          loose:
            unknown_keys: drop
            tool_repairs: {set_timer: {fields: [label], repair: unescape}}
        """
    )
    backend.will(calls(r'{"mins": "7", "x": 1, "label": "\\\"a\\\""}'))
    assert (await rig.ask(mode, model="RAW-1")).calls[0][1]["mins"] == "7"
    assert (await rig.ask(mode, model="picky")).calls == []
    assert (await rig.ask(mode, model="loose")).calls == [
        ("set_timer", {"minutes": 7, "label": '"a"'})
    ]
    backend.will(says("set_timer(minutes=7)"))
    assert (await rig.ask(mode, model="picky")).text == "set_timer(minutes=7)"


async def test_the_allowlist_limits_what_is_offered_and_what_is_called(start, backend, mode):
    rig = await start("profiles: {m: {tools: [set_timer]}, mute: {tools: []}}")
    backend.will(calls("{}", name="bash"))
    assert (await rig.ask(mode, [tool("bash"), TIMER])).calls == []
    assert "bash" not in str([seen.json["tools"] for seen in backend.seen])
    assert (await rig.ask(mode, [tool("bash")], model="mute")).calls == []
    assert "tools" not in backend.seen[-1].json


@pytest.mark.parametrize("stream", [False, True])
async def test_observe_changes_nothing_and_counts(start, backend, stream):
    rig, reply = (
        await start("defaults: {observe: true, tools: [set_timer]}"),
        calls("{}", "{minutes: 7}"),
    )
    backend.will(reply)
    async with rig.post(stream=stream, tools=[TIMER, tool("bash")]) as response:
        assert await response.text() == "".join(wire.chat(reply, {"stream": stream}))
    assert [len(seen.json["tools"]) for seen in backend.seen] == [2]
    (row,) = (await rig.get("stats"))["tools"]
    assert (row["repaired"], row["refused"]) == (1, 1)


async def test_one_proxy_fronts_several_backends(start, backend, new_backend, monkeypatch):
    monkeypatch.setenv("HOME_KEY", "home")
    other = await new_backend()
    rig = await start(
        f"""
        defaults: {{api_key_env: HOME_KEY}}
        profiles:
          "far*": {{upstream: "{other.url}/v1/"}}
          down: {{upstream: "127.0.0.1:{free_port()}"}}
        """
    )
    other.will(says("Far"))
    assert [(await rig.ask(model=model)).text for model in ("near", "far-1")] == ["Hi", "Far"]
    assert [b.seen[0].headers["Authorization"] for b in (backend, other)] == [
        "Bearer home",
        "Bearer sk-test",
    ]
    backend.will(fails(200, {"data": [{"id": "near"}]}))
    other.is_a("vllm", "far-1")
    assert [model.id async for model in rig.sdk.openai.models.list()] == ["near", "far-1"]
    async with rig.http.post("/v1/embeddings", json={"model": "far-1"}):
        assert other.seen[-1].target == "/v1/embeddings"


@pytest.mark.parametrize("flag_names_it_too", [False, True])
async def test_a_key_stays_with_the_backend_that_the_file_gives_it_for(
    start, backend, new_backend, monkeypatch, flag_names_it_too
):
    monkeypatch.setenv("HOME_KEY", "home")
    monkeypatch.setenv("OWN_KEY", "own")
    named = backend if flag_names_it_too else await new_backend()
    rig = await start(
        f"""
        defaults: {{upstream: "{named.url}", api_key_env: HOME_KEY}}
        profiles:
          own: {{upstream: "{named.url}", api_key_env: OWN_KEY}}
          keyed: {{api_key_env: OWN_KEY}}
        """
    )
    await rig.ask(model="own")
    assert named.seen.pop().headers["Authorization"] == "Bearer own"
    for model in ("m", "keyed"):
        await rig.ask(model=model)
    keys = [seen.headers["Authorization"].split()[1] for seen in backend.seen]
    assert keys == (["home", "own"] if flag_names_it_too else ["sk-test"] * 2)


async def test_the_model_list_shows_a_key_only_to_the_default_backend(start, backend, new_backend):
    other = await new_backend()
    other.own.clear()
    for profiles in ("", f'profiles: {{far: {{upstream: "{other.url}"}}}}'):
        rig = await start(profiles, api_keys=("sk-test",))
        for each in (backend, other):
            each.will(fails(200, {"data": [{"id": "a"}]}))
        assert [model.id async for model in rig.sdk.openai.models.list()] == ["a"]
        assert backend.seen[-1].headers["Authorization"] == "Bearer sk-test"
    assert other.seen and "sk-test" not in str([seen.headers for seen in other.seen])


def test_a_later_section_adds_to_the_entries_before_it():
    first = "profiles:\n  M: {observe: true, retries: 1, aliases: {a: b}}\n  n: {retries: 3}\n"
    later = "defaults: {rescue: false}\nprofiles:\n  m: {observe: false, aliases: {c: d}}\n"
    profiles = parse((first + later).encode(), "p")
    settings = {"retries": 1, "rescue": False, "aliases": {"a": "b", "c": "d"}}
    assert (profiles.for_model("m").settings(), list(profiles.by_pattern)) == (settings, ["M", "n"])
