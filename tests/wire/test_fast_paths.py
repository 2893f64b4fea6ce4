"""What keeps the proxy quick, tested by its effects and never by a clock."""

import json
import threading

import pytest
from msgspec import Raw

from proxy.model.caching import CacheByText
from proxy.model.edits import Peek
from proxy.wire import CHAT
from proxy.wire.runs import template_of
from repair import Toolset
from tests.support import wire
from tests.support.backend import calls, streams


@pytest.mark.parametrize(("size", "is_on_the_loop"), [(10, True), (20_000, False)])
async def test_only_a_large_call_is_repaired_off_the_loop(
    rig, backend, chat_mode, monkeypatch, size, is_on_the_loop
):
    threads, repair = [], Toolset.repair

    def noting(*arguments, **options):
        threads.append(threading.current_thread())
        return repair(*arguments, **options)

    monkeypatch.setattr(Toolset, "repair", noting)
    backend.will(calls(wire.Split([json.dumps({"minutes": "7", "label": "x" * size})])))
    assert (await rig.ask(chat_mode)).calls
    assert [each is threading.current_thread() for each in threads] == [is_on_the_loop]


def frame(text, index=0):
    return wire.chunk({"content": text}, index=index).encode()


def test_a_run_holds_only_frames_that_differ_in_nothing_but_their_string():
    template, alike = template_of(frame("a"), "content", ""), frame("b") + frame('"c"')
    assert template.run(alike, 0) == (["b", '"c"'], len(alike))
    assert template.run(frame("a") + frame("b", index=1) + frame("c"), 0) is None
    two_strings = frame("b").replace(b'"b"', b'"b","c"')
    assert template.run(frame("a") + two_strings + frame("d"), 0) is None
    assert template.one(frame("b", index=1)) is None


async def test_a_thought_after_a_call_gets_the_next_index(rig, backend):
    thinking = wire.messages(calls('{"minutes": 7}', reasoning="So it is set."), {"stream": True})
    first, *blocks, last, stop = (json.loads(each.partition("data: ")[2]) for each in thinking)
    swapped = sorted((e | {"index": 1 - e["index"]} for e in blocks), key=lambda e: e["index"])
    backend.will(streams(*(wire.sse(event, named=True) for event in (first, *swapped, last, stop))))
    thought, use = (await rig.ask(("messages", True))).raw.content
    assert (thought.thinking, thought.signature) == ("So it is set.", "signed")
    assert use.input == {"minutes": 7}


def test_compiled_tools_are_kept_within_two_bounds():
    def builds(texts):
        cache, built = CacheByText(), []
        for text in texts:
            assert cache.get(Raw(text), "", lambda text=text: built.append(text) or text) == text
        return len(built)

    many = [b"%d" % number for number in range(65)]
    assert builds([*many[:64], many[0]]) == 64
    assert builds([*many, many[0]]) == 66
    assert builds([b"a" * 600_000, b"b" * 600_000, b"a" * 600_000]) == 3
    assert builds([b"a" * 2_000_000] * 2) == 1


@pytest.mark.parametrize("body", [b'{"model": "m"}', b'{"return_token_ids": false, "n": {}} \n'])
def test_token_ids_are_asked_for_after_the_clients_own_bytes(body):
    edited, _ = CHAT.editor(body).edit([Peek("token ids")])
    assert edited.startswith(body.strip()[:-1])
    assert json.loads(edited) == json.loads(body) | {"return_token_ids": True}
