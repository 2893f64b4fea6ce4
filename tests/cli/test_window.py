"""Which context window an agent gets, and what `doctor` says of it."""

import json

import pytest

from proxy.cli.agents import AGENTS
from proxy.cli.window import Choice, Window, choose, is_derived, new_model, notes
from proxy.model.profile import Profile
from proxy.upstream.discovery import DiscoveryError, Listing
from tests.support.commands import run
from tests.support.listings import Ollama, listing, routes

OPENCODE = AGENTS["opencode"]  # it needs 16,000 tokens


def ollama(served, limit=131072):
    return Window(Listing("m:latest"), served, can_grow=True, limit=limit)


def fixed(served, **fields):
    return Window(Listing("m", **fields), served)


@pytest.mark.parametrize(
    ("window", "asked", "choice"),
    [
        (ollama(4096), None, Choice(32768, must_derive=True)),
        (ollama(15999), None, Choice(32768, must_derive=True)),
        (ollama(16000), None, Choice(16000)),
        (ollama(262144), None, Choice(262144)),
        (ollama(None), None, Choice(32768, must_derive=True)),
        (ollama(4096, limit=16000), None, Choice(16000, must_derive=True)),
        (ollama(4096, limit=None), None, Choice(32768, must_derive=True)),
        (ollama(32768), 65536, Choice(65536, must_derive=True)),
        (ollama(32768), 20000, Choice(20000)),
        (ollama(32768, limit=32768), 65536, Choice(32768)),
        (ollama(4096, limit=8192), 8192, Choice(8192, must_derive=True)),
        (fixed(16000), None, Choice(16000)),
        (fixed(None), None, Choice(None)),
        (fixed(None), 9000, Choice(9000)),
        (fixed(8192), 8192, Choice(8192)),
        (fixed(20000), 30000, Choice(30000)),
        (fixed(8192, max_input_tokens=8192), 30000, Choice(30000)),
    ],
)
def test_a_model_is_derived_only_if_that_gives_what_is_missing(window, asked, choice):
    assert choose(window, OPENCODE, asked) == choice


@pytest.mark.parametrize(
    ("window", "asked", "fix"),
    [
        (ollama(4096, limit=15999), None, "Choose a model with a longer context"),
        (ollama(4096, limit=8192), 65536, "Choose a model with a longer context"),
        (fixed(15999, owned_by="vllm"), None, "--max-model-len 32768"),
        (fixed(8192, owned_by="sglang"), None, "--context-length 32768"),
        (fixed(4096, owned_by="llamacpp"), 65536, "--ctx-size 32768"),
        (fixed(8192, max_input_tokens=8192), None, "give the size with --context"),
    ],
)
def test_a_window_that_is_too_small_is_refused_with_its_fix(window, asked, fix):
    with pytest.raises(DiscoveryError, match=f"opencode needs 16,000.*{fix}"):
        choose(window, OPENCODE, asked)


@pytest.mark.parametrize(
    ("window", "asked", "expected"),
    [
        (fixed(20000), None, []),
        (fixed(20000), 16000, []),
        (fixed(20000), 15999, ["opencode usually needs 16,000"]),
        (fixed(20000), 20001, ["the backend reports 20,000"]),
        (ollama(32768, limit=32768), 65536, ["the model can hold only 32,768"]),
    ],
)
def test_a_doubtful_context_flag_gets_a_warning(window, asked, expected):
    said = notes(window, OPENCODE, asked, choose(window, OPENCODE, asked).tokens, None)
    assert all(note.startswith(words) for note, words in zip(said, expected, strict=True))


@pytest.mark.parametrize("base", ["m:8b", "host:5000/team/m:" + "q" * 80])
def test_a_derived_name_is_new_and_valid_and_keeps_the_models_name(base):
    first, second = (new_model(base, Profile(), None)["name"] for _ in range(2))
    name, _, tag = first.rpartition(":")
    assert (name, len(tag) <= 80) == (base.rpartition(":")[0], True)
    assert first != second and is_derived(first) and not is_derived(base)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Ollama(default=32768), [("ok", "enough for opencode, claude, codex, qwen, pi")]),
        (Ollama, [("warn", "derives a model with 32,768 for opencode, claude, codex, qwen, pi")]),
        (lambda: Ollama(memory=20000), [("warn", "cannot load the model with 32,768 tokens")]),
        (
            lambda: Ollama(limit=8192),
            [("warn", "with 8,192 for pi"), ("warn", "hold only 8,192 tokens of context")],
        ),
        (
            lambda: routes(listing(max_model_len=22000, owned_by="vllm"), {"content": "Hi"}),
            [("ok", "enough for opencode, claude, codex, pi"), ("warn", "qwen needs 30,000")],
        ),
        (lambda: routes(listing(), {"content": "Hi"}), [("warn", "of unknown size")]),
    ],
)
async def test_doctor_gives_the_diagnosis_of_run_and_creates_nothing(backend, make, expected):
    del backend.own["/v1/models"]
    backend.will(make())
    result = await run("doctor", "m", "--upstream", backend.url, "--json")
    found = [each for each in json.loads(result.output)["checks"] if each["check"] == "context"]
    for finding, (status, words) in zip(found, expected, strict=True):
        assert (finding["status"], words in finding["detail"]) == (status, True), finding
    assert "/api/create" not in [seen.target for seen in backend.seen]
