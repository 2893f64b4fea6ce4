"""--set KEY=VALUE, which gives a profile key without a file."""

import asyncio
import os
from pathlib import Path

import pytest
from yarl import URL

from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import ProfileError, parse, parse_overrides
from tests.support.commands import until

FILE = Path("mine.yaml")


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("SECRET", "hush")


def load(text, *assignments):
    FILE.write_text(text)
    return ProfileFile(FILE, None, overrides=parse_overrides(assignments))


def as_a_file(assignment):
    return parse(f"defaults:\n  {assignment.replace('=', ': ', 1)}".encode(), "p")


@pytest.mark.parametrize(
    "assignment",
    [
        "retries=0",
        "observe=yes",
        "model=3.10",
        "model=org/a=b:8b",
        "tools=[read, on]",
        "unknown_keys=drop",
        "disable=[trailing-comma]",
        "aliases={loc: location}",
        "tool_repairs={t: {fields: [brief], repair: unescape}}",
        "upstream=127.0.0.1:9/v1",
        "api_key_env=SECRET",
    ],
)
def test_a_value_means_what_it_means_in_a_file(assignment):
    assert load("", assignment).current == as_a_file(assignment) != load("").current


@pytest.mark.parametrize(
    "assignment",
    ["retrys=1", "retries=11", "repair=maybe", "tools=read", "disable=[x]", "api_key_env=sk-1"],
)
def test_a_mistake_gets_the_files_message(assignment):
    with pytest.raises(ProfileError) as in_file:
        as_a_file(assignment)
    with pytest.raises(ProfileError) as in_flag:
        parse_overrides([assignment])
    assert str(in_flag.value) == str(in_file.value).replace("p:2", "--set")


@pytest.mark.parametrize(
    ("assignments", "words"),
    [
        (["sk-secret"], "expected KEY=VALUE"),
        (["retries="], "expected KEY=VALUE"),
        (["=1"], "expected a single value"),
        (["tools=[read"], "not valid YAML"),
        (["model=\x01"], "cannot be read"),
        (["aliases=&a {<<: *a}"], "refers to itself"),
        (["retries=1", "retries=2"], "given twice"),
    ],
)
def test_a_malformed_flag_is_explained_and_not_repeated(assignments, words):
    with pytest.raises(ProfileError, match=words) as raised:
        parse_overrides(assignments)
    assert "secret" not in str(raised.value)


def test_it_wins_over_an_entry_and_leaves_the_other_keys():
    entry = "profiles: {m: {retries: 5, rescue: false, unknown_keys: drop, aliases: {a: b}}}"
    profile = load(entry, "retries=1", "aliases={c: d}").current.for_model("m")
    assert (profile.retries, profile.rescue, profile.posture.unknown_keys) == (1, False, "drop")
    assert profile.posture.aliases == {"a": "b", "c": "d"}


def test_its_key_goes_to_the_default_backend_and_no_other():
    text = "profiles: {here: {}, there: {upstream: '127.0.0.1:2'}}"
    profiles = load(text, "api_key_env=SECRET").current
    assert [profiles.for_model(name).api_key for name in ("here", "there")] == ["hush", None]


def test_the_files_key_does_not_follow_to_its_upstream():
    text = "defaults: {upstream: '127.0.0.1:2', api_key_env: SECRET}"
    profile = load(text, "upstream=127.0.0.1:3").current.defaults
    assert (profile.upstream, profile.api_key) == (URL("http://127.0.0.1:3"), None)


@pytest.mark.parametrize(("assignment", "tools"), [("retries=1", {"a"}), ("tools=[b]", {"b"})])
def test_only_its_own_tools_replace_the_users_allowlist_over_a_found_file(assignment, tools):
    own = Path(os.environ["XDG_CONFIG_HOME"], "toolmend", "profiles.yaml")
    own.parent.mkdir(parents=True)
    own.write_text("defaults: {tools: [a]}")
    Path("profiles.yaml").write_text("defaults: {tools: [a, b, c]}")
    file = ProfileFile(None, None, overrides=parse_overrides([assignment]))
    assert file.current.for_model("m").allowlist == tools


async def test_it_outlasts_a_reload(cleanup):
    file = load("", "retries=1")
    cleanup.callback(asyncio.create_task(file.follow()).cancel)
    FILE.write_text("defaults: {retries: 5, rescue: false}")
    await until(lambda: not file.current.defaults.rescue)
    assert file.current.defaults.retries == 1
