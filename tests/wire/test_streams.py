"""When bytes go out, which bytes they are, and that their splits do not matter."""

import asyncio
import collections
import itertools
import json
import random
import re

import pytest

from proxy.model.events import Text
from proxy.wire import protocol_at
from tests.support import ROOT, wire
from tests.support.backend import SEVEN, TIMER, answer, calls, fails, says, streams
from tests.support.replay import events, play
from tests.support.suite import SUITE, tool

CHAT, DONE = "/v1/chat/completions", "data: [DONE]\n\n"
RECORDED = {
    f"{server}:{row['name']}": row
    for server in ("ollama", "llama-server")
    for line in (ROOT / f"tests/recorded/{server}.jsonl").read_bytes().splitlines()
    for row in [json.loads(line)]
}


def deltas(data):
    return [choice["delta"] for event in events(data) for choice in event["choices"]]


def released(*texts, tools=(TIMER,)):
    chunks = [wire.chunk({"content": text}) for text in texts]
    out = play(CHAT, {"tools": tools}, [*chunks, wire.chunk({}, "stop") + DONE])
    return [
        "".join(delta.get("content", "") for delta in deltas(data)) for data in out[: len(texts)]
    ]


def assembled(*parts, tools=(TIMER,)):
    chunks = [wire.chunk({"tool_calls": [part]}) for part in parts]
    out = play(CHAT, {"tools": tools}, [*chunks, wire.chunk({}, "tool_calls") + DONE])
    assert out[:-1] == [b""] * (len(out) - 1)
    return [call for delta in deltas(out[-1]) for call in delta.get("tool_calls", ())]


def part(index=None, call_id=None, name=None, arguments=None):
    return {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("sent", "out"),
    [
        (["On it. <tool", "_call>set_timer(minutes=7)", "</tool_call>"], ["On it. ", "", ""]),
        (["a <", "b", " <tool_call> is", " a tag."], ["a ", "<b", " ", "<tool_call> is a tag."]),
        (
            ["```", "python\n", "x = [", "<tool_call>{"],
            ["", "", "```python\nx = [", "<tool_call>{"],
        ),
        (['{"name": "No', 'rth", "n": [1', ", 2"], ["", '{"name": "North", "n": [1', ", 2"]),
        (['[{"id": 1', "}, "], ['[{"id": 1', "}, "]),
        (["<think>", "<function=set_timer>{", "}"], ["<think>", "<function=set_timer>{", "}"]),
        (
            ["<function=a></function>", "</think>", "Hi"],
            ["", "<function=a></function></think>", "Hi"],
        ),
        (["set", " a timer"], ["", "set a timer"]),
    ],
)
def test_only_what_could_become_a_call_is_held(sent, out):
    assert released(*sent) == out


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("path", wire.BY_PATH)
def test_text_and_reasoning_are_the_backends_own_bytes(path, newline):
    fields = {"tools": [TIMER["function"] if "chat" not in path else TIMER], "stream": True}
    sent = wire.BY_PATH[path](says("Héllo\u2028 there, 😀 world", reasoning="Let me see"), fields)
    sent = [event.replace("\n", newline).encode() for event in sent]
    out = play(path, fields, sent)
    for index, event in enumerate(sent):
        if (
            re.search(rb"there|e see| see|re, ", event)
            and b".done" not in event
            and b"completed" not in event
        ):
            assert out[index] == event
    assert path != CHAT or b"".join(out) == b"".join(sent)


def as_read(data):
    """The texts and the events that a client gets, but for new ids and where deltas divide."""
    texts = collections.defaultdict(str)

    def without_text(fields):
        for key in ("content", "reasoning", "reasoning_content", "thinking", "text", "delta"):
            if isinstance(fields.get(key), str):
                texts[key] += fields.pop(key)
        varying = ("created", "created_at", "sequence_number", "role")
        return {key: value for key, value in fields.items() if key not in varying}

    data = re.sub(rb'"(\w+[_-])?[0-9a-f]{9}"', b"0", b"".join(data))
    lines = re.findall(rb"^(?:data: )?(\{.*)", data, re.MULTILINE)
    shapes = [json.loads(line, object_hook=without_text) for line in lines]
    return texts, [shape for shape, _ in itertools.groupby(shapes)], data.count(b"[DONE]")


def test_no_split_of_the_bytes_changes_the_result():
    dice = random.Random(1)
    streamed = [r for r in RECORDED.values() if r["request"].get("stream") and r["status"] == 200]
    scripts = [
        (r["path"], r["request"], r["response"]) for r in streamed if "tools" in r["request"]
    ]
    for number, case in enumerate(SUITE):
        path = CHAT if "deltas" in case["reply"] else list(wire.BY_PATH)[number % 4]
        tools = case["tools"] if "chat" in path else [each["function"] for each in case["tools"]]
        fields = {"model": "m", "tools": tools, "stream": True}
        scripts.append((path, fields, "".join(wire.BY_PATH[path](case["reply"], fields))))
    for number, (path, fields, text) in enumerate(scripts):
        data = text.encode()
        whole = as_read(play(path, fields, [data]))
        cuts = [0, *sorted(dice.sample(range(len(data)), 20)), len(data)]
        cuts = range(len(data) + 1) if number % 10 == 0 else cuts
        pieces = [data[cuts[i] : cuts[i + 1]] for i in range(len(cuts) - 1)]
        assert as_read(play(path, fields, pieces)) == whole


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_runs_of_like_events_end_as_if_each_was_parsed(monkeypatch, newline):
    dice = random.Random(2)
    words = [" so", "", "`", "\n```\n", '"', "é", "f", "<", "</think>", "<function=set_timer>", "{"]
    kinds = [
        lambda text: wire.chunk({"content": text}),
        lambda text: wire.chunk({"reasoning": text}),
        lambda text: wire.chunk({"tool_calls": [part(0, arguments=text)]}),
    ]
    odd = [
        lambda text: wire.chunk({"content": text}, created=2),
        lambda text: wire.chunk({"content": text, "reasoning": text}),
        lambda text: wire.chunk({"content": text, "tool_calls": [part(0, "a", "set_timer", A)]}),
        lambda text: wire.chunk({"content": text}, "stop"),
        lambda text: wire.chunk({"content": "@"}).replace('"@"', '"a", "b"'),
        lambda text: wire.chunk({"content": None}),
        lambda text: ": ping\n\n",
    ]
    for _ in range(300):
        sent = []
        for kind in dice.choices(kinds, k=3):
            for text in dice.choices(words, [30] + [1] * 10, k=dice.randrange(12)):
                sent.append((kind if dice.random() < 0.9 else dice.choice(odd))(text))
        sent = [e.replace("\n", newline) for e in (*sent, wire.chunk({}, "stop"), DONE)]
        cuts = [0, *sorted(dice.choices(range(len(sent)), k=3)), len(sent)]
        pieces = ["".join(sent[start:end]) for start, end in itertools.pairwise(cuts)]
        fast = play(CHAT, {"tools": [TIMER]}, pieces)
        with monkeypatch.context() as patch:
            patch.setattr("proxy.wire.decoder.template_of", lambda *_: None)
            parsed = play(CHAT, {"tools": [TIMER]}, pieces)
        assert as_read(fast) == as_read(parsed)


@pytest.mark.parametrize("path", wire.BY_PATH)
def test_a_burst_is_read_in_runs(path):
    reply = calls('{"minutes": 7}', content=wire.Split([" word"] * 200))
    burst = "".join(wire.BY_PATH[path](reply, {"stream": True})).encode()
    texts = [e.text for e in protocol_at(path).decoder().feed(burst) if isinstance(e, Text)]
    assert "".join(texts) == " word" * 200
    assert len(texts) <= 3


A, B = '{"minutes": 1}', '{"minutes": 2}'


@pytest.mark.parametrize(
    ("parts", "minutes"),
    [
        (
            [
                part(0, "a", "set_timer", A[:5]),
                part(1, "b", "set_timer", B[:5]),
                part(0, arguments=A[5:]),
                part(1, arguments=B[5:]),
            ],
            [1, 2],
        ),
        ([part(0, "a", "set_timer", A[:5]), part(0, "a", "set_timer", A[5:])], [1]),
        ([part(0, "a", "set"), part(0, "a", "set_timer", A)], [1]),
        ([part(0, None, "set_timer", A), part(0, None, "set_timer", B)], [1, 2]),
        ([part(0, "a", "set_timer", A), part(0, "a", "set_timer", A)], [1]),
        (
            [
                part(0, "a", "set_timer", A[:4]),
                part(0, arguments=A[4:-1]),
                part(0, arguments='{"minutes":1}'),
            ],
            [1],
        ),
        (
            [
                part(3, "a", "set_timer", A[:5]),
                part(4, arguments=A[5:]),
                part(9, "b", "set_timer", B),
            ],
            [1, 2],
        ),
        ([part(0, "a", "set_timer", A), part(1, "b"), part(1, None, "set_timer", B)], [1, 2]),
        ([part(0, "a", "set_timer", A[:5]), part(0, "x", None, A[5:])], [1]),
    ],
    ids=[
        "interleaved",
        "name-repeated",
        "name-grows",
        "no-ids",
        "sent-twice",
        "sent-again-whole",
        "index-drifts",
        "name-late",
        "id-drifts",
    ],
)
def test_calls_go_out_whole_with_dense_indexes_and_their_own_ids(parts, minutes):
    out = assembled(*parts)
    assert [json.loads(call["function"]["arguments"])["minutes"] for call in out] == minutes
    assert [call["index"] for call in out] == list(range(len(minutes)))
    assert len({call["id"] for call in out}) == len(minutes)
    assert {(call["type"], call["function"]["name"]) for call in out} == {("function", "set_timer")}


def test_custom_calls_and_unknown_fields_pass():
    custom = {"type": "custom", "custom": {"name": "sql"}}
    out = assembled(
        {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT"}},
        {"index": 0, "custom": {"input": " 1,}"}},
        {**part(1, "b", "set_timer", A), "extra_content": {"signature": "s"}},
        tools=[TIMER, custom],
    )
    assert out[0] == {
        "index": 0,
        "id": "a",
        **custom,
        "custom": {"name": "sql", "input": "SELECT 1,}"},
    }
    assert out[1]["extra_content"] == {"signature": "s"}


def test_a_finish_chunk_may_hold_the_last_text_or_fragment():
    chunks = [wire.chunk({"tool_calls": [part(0, "a", "set_timer", A[:5])]})]
    chunks += [wire.chunk({"content": "Hi", "tool_calls": [part(0, arguments=A[5:])]}, "stop", x=1)]
    said, call, last = events(play(CHAT, {"tools": [TIMER]}, chunks)[-1])
    assert said["choices"][0]["delta"] == {"role": "assistant", "content": "Hi"}
    assert call["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"] == A
    assert (last["choices"][0]["finish_reason"], last["x"]) == ("tool_calls", 1)


def test_a_call_after_very_long_text_is_still_rescued():
    text = ["```\n", *["x" * 1000] * 300, "\n<function=set_timer>{}", "\n```\n"]
    chunks = [
        wire.chunk({"content": piece}) for piece in (*text, "<tool_call>set_timer(minutes=7)")
    ]
    out = deltas(b"".join(play(CHAT, {"tools": [TIMER]}, [*chunks, wire.chunk({}, "stop")])))
    assert "".join(delta.get("content", "") for delta in out) == "".join(text)
    assert out[-2]["tool_calls"][0]["function"]["arguments"] == '{"minutes":7}'


async def test_the_sdks_stream_helper_reads_a_repaired_call(rig, backend):
    backend.will(calls("{minutes: '7'}", content="Sure."))
    strict = tool("set_timer", TIMER["function"]["parameters"], strict=True)
    async with rig.sdk.openai.chat.completions.stream(model="m", messages=[], tools=[strict]) as s:
        message = (await s.get_final_completion()).choices[0].message
    (call,) = message.tool_calls
    assert (message.content, call.id, call.function.parsed_arguments) == (
        "Sure.",
        "call_0",
        {"minutes": 7},
    )


async def test_several_choices_are_judged_apart_and_not_reasked(rig, backend):
    chunks = [
        wire.chunk({"tool_calls": [part(0, "a", "set_timer", text)]}, index=i)
        for i, text in enumerate(["{minutes: 7}", "{}"])
    ]
    backend.will(streams(*chunks, *(wire.chunk({}, "tool_calls", index=i) for i in (0, 1)), DONE))
    streamed = (await rig.ask(("chat", True), n=2)).raw
    plain = json.loads(wire.chat(calls("{minutes: 7}"), {}))
    plain["choices"].append({**json.loads(wire.chat(calls("{}"), {}))["choices"][0], "index": 1})
    backend.will(fails(200, plain))
    for good, bad in (streamed.choices, (await rig.ask(n=2)).raw.choices):
        assert good.message.tool_calls[0].function.arguments == '{"minutes":7}'
        assert [call.function.name for call in bad.message.tool_calls] == ["toolmend_error"]
    assert len(backend.seen) == 1


@pytest.mark.parametrize("path", wire.BY_PATH)
@pytest.mark.parametrize("wait", ["call", "re-ask"])
async def test_heartbeats_come_while_we_hold_and_text_comes_before(start, backend, path, wait):
    rig, go_on = await start(heartbeat=0.02), asyncio.Event()
    beat = {"/v1/messages": b"event: ping", "/v1/responses": b"event: response.in_progress"}
    beat = {CHAT: b'"delta":{}', "/api/chat": b'"content":""},"done":false', **beat}[path]
    fields = {"tools": [TIMER if "chat" in path else TIMER["function"]], "stream": True}
    sent = wire.BY_PATH[path](calls('{"minutes": 7}', content="Hello"), fields)

    async def later(request):
        await go_on.wait()
        return await answer(request, calls('{"minutes": 7}')) if wait == "re-ask" else None

    kind = "application/x-ndjson" if path == "/api/chat" else "text/event-stream"
    held = streams(*sent[:-1], later, sent[-1], content_type=kind)
    backend.will(*((calls("{", content="Hello"), later) if wait == "re-ask" else (held,)))
    async with rig.http.post(path, json={**fields, "messages": [], "input": []}) as response:
        seen = b""
        while seen.count(beat) < 2:
            seen += await response.content.readany()
        assert b"Hello" in seen
        assert b"set_timer" not in seen
        go_on.set()
        assert b"set_timer" in await response.read()


async def test_thinking_keeps_its_signature_and_server_tools_pass(rig, backend):
    backend.will(calls('{"minutes": "7"}', reasoning="Hmm"))
    for stream in (False, True):
        thinking, call = (await rig.ask(("messages", stream))).raw.content
        assert (thinking.thinking, thinking.signature, call.id) == ("Hmm", "signed", "call_0")
    backend.will(calls('{"Command": 1}', name="bash"))
    tools = [{"name": "a", "input_schema": {}}, {"type": "bash_20250124", "name": "bash"}]
    reply = await rig.sdk.anthropic.messages.create(
        model="m", max_tokens=99, messages=[], tools=tools
    )
    assert reply.content[0].input == {"Command": 1}


async def test_a_responses_custom_call_is_no_empty_reply(rig, backend):
    item = {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "{,"}
    body = json.dumps({"status": "completed", "output": [item]}).encode()
    backend.will(fails(200, body))
    fields = {"input": "Go.", "tool_choice": "required", "tools": [TIMER["function"]]}
    async with rig.http.post("/v1/responses", json=fields) as response:
        assert (await response.read(), len(backend.seen)) == (body, 1)


TEN = [("set_timer", {"minutes": 10})]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[
            (f"{server}:{name}", SEVEN)
            for server in ("ollama", "llama-server")
            for name in ("wrong_type", "leak_bare", "leak_fenced", "leak_xml", "tag_no_newline")
        ],
        *[
            (f"ollama:{name}", "coached")
            for name in (
                "wrong_key",
                "trailing_comma",
                "choice_none",
                "native_chat",
                "messages",
                "responses",
            )
        ],
        ("llama-server:cut_in_args", "coached"),
        ("llama-server:messages", TEN),
        ("llama-server:responses", TEN),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
async def test_recorded_replies(rig, backend, name, expected, stream):
    row = RECORDED[name + "_stream" * stream]
    backend.will(fails(200, row["response"].encode(), row["content_type"]))
    tools = [t.get("function", t) for t in row["request"]["tools"]]
    tools = [tool(t["name"], t.get("parameters") or t["input_schema"]) for t in tools]
    more = {"tool_choice": "none"} if "none" in name else {}
    got = await rig.ask((protocol_at(row["path"]).name, stream), tools, **more)
    assert (got.calls or ("[toolmend]" in got.text and "coached")) == expected


@pytest.mark.parametrize(
    "name",
    [
        "ollama:plain",
        "ollama:plain_stream",
        "ollama:unknown_model_stream",
        "ollama:cut_in_name",
        "ollama:cut_in_name_stream",
        "llama-server:plain_stream",
        "llama-server:wrong_type",
        "llama-server:messages",
        "llama-server:responses",
    ],
)
async def test_recorded_replies_with_nothing_to_repair_keep_every_byte(rig, backend, name):
    row = RECORDED[name]
    backend.will(fails(row["status"], row["response"].encode(), row["content_type"]))
    async with rig.http.post(row["path"], json={"tools": [TIMER], **row["request"]}) as response:
        assert (response.status, await response.text()) == (row["status"], row["response"])


async def test_a_spliced_call_is_read_from_the_logprobs(start, backend):
    row = RECORDED["ollama:name_splice"]
    backend.will(fails(200, row["response"].encode()))
    got = await (await start("defaults: {retries: 0}")).ask(
        tools=row["request"]["tools"], logprobs=True
    )
    assert got.calls == SEVEN
    assert got.raw.choices[0].logprobs.content
