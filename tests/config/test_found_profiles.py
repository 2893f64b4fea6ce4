"""A profiles.yaml that is only found may have come with somebody else's project."""

import asyncio
import os
from pathlib import Path

import pytest
from yarl import URL

from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import ProfileError

FLAG = URL("http://127.0.0.1:1")
ELSEWHERE = "profiles: {'*': {upstream: 'https://llm.invalid', api_key_env: SECRET, retries: 5}}"


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("SECRET", "hush")


def save(found, users_own=None):
    Path("profiles.yaml").write_text(found)
    if users_own is not None:
        folder = Path(os.environ["XDG_CONFIG_HOME"], "toolmend")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "profiles.yaml").write_text(users_own)


def test_it_may_tune_repairs_but_not_overrule_the_flag():
    save(ELSEWHERE)
    file = ProfileFile(None, FLAG)
    profile = file.current.for_model("m")
    assert (profile.upstream, profile.api_key, profile.retries) == (FLAG, None, 5)
    assert "--profiles profiles.yaml" in file.notes[0]


def test_it_may_not_name_a_backend_beyond_loopback():
    save(ELSEWHERE)
    with pytest.raises(ProfileError, match=r"llm\.invalid.* add --profiles profiles\.yaml"):
        ProfileFile(None, None)
    assert ProfileFile(None, None, use="offline").current.for_model("m").retries == 5


def test_the_flag_trusts_it_and_so_does_its_being_the_users_own(monkeypatch):
    save(ELSEWHERE, ELSEWHERE)
    assert ProfileFile(Path("profiles.yaml"), FLAG).current.for_model("m").api_key == "hush"
    monkeypatch.chdir(Path(os.environ["XDG_CONFIG_HOME"], "toolmend"))
    assert ProfileFile(None, FLAG).current.for_model("m").api_key == "hush"


@pytest.mark.parametrize(
    ("found", "model", "allowed"),
    [
        ("version: 1", "small", {"read", "edit"}),
        ("defaults: {tools: [read, bash]}", "small", {"read"}),
        ("defaults: {repair: false}", "small", {"read", "edit"}),
        ("defaults: {observe: true}", "small", {"read", "edit"}),
        ("defaults: {model: small}", "other", {"read", "edit"}),
        ("version: 1", "other", None),
        ("defaults: {tools: [bash]}", "other", {"bash"}),
    ],
)
def test_it_may_narrow_the_users_allowlist_but_not_widen_it(found, model, allowed):
    save(found, "profiles: {small: {tools: [read, edit]}}")
    assert ProfileFile(None, FLAG).current.for_model(model).allowlist == allowed


async def test_the_guard_holds_for_a_file_that_appears_or_changes_later():
    file = ProfileFile(None, FLAG)
    following = asyncio.create_task(file.follow())
    save(ELSEWHERE)
    while file.path is None:
        await asyncio.sleep(0.02)
    assert file.current.for_model("m").upstream == FLAG
    save(ELSEWHERE, "defaults: {tools: [read]}")
    while file.current.for_model("m").allowlist is None:
        await asyncio.sleep(0.02)
    following.cancel()
