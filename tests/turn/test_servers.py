"""Recognising a server, and what each one needs."""

import asyncio
import json
import logging

import pytest

from tests.support import ROOT, wire
from tests.support.backend import SEVEN, TIMER, answer, calls, fails, says, streams
from tests.support.traffic import BAD, GOOD, OLLAMA, RAW

VLLM = [
    json.loads(line)
    for line in (ROOT / "tests/recorded" / "vllm.jsonl").read_text("utf-8").splitlines()
]
EXTRAS = {"return_token_ids", "logprobs", "enable_response_messages", "stream_options"}


def replaying(row):
    return fails(row["status"], row["response"].encode(), row["content_type"])


def as_vllm(backend, row, decode=str):
    async def detokenize(request):
        tokens = (await request.json())["tokens"]
        text = row["detokenized"] if tokens == row["tokens"] else decode("".join(map(chr, tokens)))
        return await fails(200, {"prompt": text})(request)

    async def tokenize(request):
        return await fails(200, {"tokens": list(map(ord, (await request.json())["prompt"]))})(
            request
        )

    backend.is_a("vllm")
    backend.own |= {"/detokenize": detokenize, "/tokenize": tokenize}


@pytest.mark.parametrize("row", VLLM, ids=lambda row: row["name"])
async def test_what_vllm_really_sent(rig, backend, row):
    """A re-ask gets the call that was meant, so `generations` tells a reading from a re-ask."""
    as_vllm(backend, row)
    meant = [{"name": name, "arguments": json.dumps(values)} for name, values in row["meant"]]
    backend.will(replaying(row), {"calls": meant, "finish": "tool_calls"})
    got = await rig.ask(tuple(row["mode"]), row["tools"])
    assert (json.loads(json.dumps(got.calls)), len(backend.seen)) == (
        row["meant"],
        row["generations"],
    )


@pytest.mark.parametrize(("peek", "is_read"), [("auto", True), ("never", False)])
async def test_token_ids_that_the_client_asked_for_are_read_unless_peek_is_never(
    start, backend, peek, is_read
):
    cut = '<tool_call>{"name": "set_timer", "arguments": {"minutes": 7'
    as_vllm(backend, {"tokens": [1] * 10, "detokenized": cut})
    reply = json.loads(wire.chat(GOOD, {}))
    reply["choices"][0]["token_ids"] = [1] * 10
    backend.will(fails(200, reply))
    rig = await start(f"defaults: {{peek: {peek}, retries: 0}}")
    got = await rig.ask(extra_body={"return_token_ids": True})
    assert (got.calls, "/detokenize" in backend.asked) == ([] if is_read else SEVEN, is_read)


@pytest.mark.parametrize(
    ("label", "is_tidied", "generations"),
    [("git add.", True, 2), ("git add.", False, 1), ("git status", True, 1)],
)
async def test_a_restored_part_that_may_lack_a_space_is_asked_for_again(
    rig, backend, label, is_tidied, generations
):
    """The server lost the label, and only the detokenized text has it."""
    call = {"name": "set_timer", "arguments": {"minutes": 7, "label": label}}
    row = {"tokens": [1] * 10, "detokenized": f"<tool_call>{json.dumps(call)}</tool_call>"}
    as_vllm(backend, row, lambda text: text.replace(" .", ".") if is_tidied else text)
    first = json.loads(wire.chat(GOOD, {}))
    first["choices"][0]["token_ids"] = row["tokens"]
    backend.will(fails(200, first), calls('{"minutes": 7, "label": "git add ."}'))
    ((_, values),) = (await rig.ask()).calls
    assert (values["label"], len(backend.seen)) == (
        [label, "git add ."][generations - 1],
        generations,
    )


@pytest.mark.parametrize("row", [r for r in VLLM if "valid" in r["name"]], ids=lambda r: r["name"])
async def test_the_client_sees_nothing_of_the_raw_text(rig, backend, row):
    as_vllm(backend, row)
    backend.will(replaying(row))
    fields = {"model": "m", "tools": row["tools"], "stream": row["mode"][1]}
    async with rig.http.post(row["path"], json=fields) as response:
        text = await response.text()
    assert len(EXTRAS & backend.seen[0].json.keys()) == 1
    assert not any(
        word in text
        for word in (
            'ids":[',
            '"tokens"',
            "toolmend",
            '"delta":{},"logprobs":null,"finish_reason":null',
        )
    )


async def test_without_detokenize_the_next_turn_asks_for_logprobs(rig, backend):
    row = next(row for row in VLLM if row["name"] == "hermes:valid:chat")
    as_vllm(backend, row)
    backend.own["/detokenize"] = fails(404, {})
    backend.will(replaying(row))
    for _ in range(2):
        assert (await rig.ask(tools=row["tools"])).calls
    assert [EXTRAS & seen.json.keys() for seen in backend.seen] == [
        {"return_token_ids"},
        {"logprobs"},
    ]


@pytest.mark.parametrize("owner", ["someone", "library", "llamacpp"])
async def test_another_server_gets_no_extra_field(start, backend, owner):
    backend.is_a(owner)
    backend.will(GOOD)
    rig, body = await start(), json.dumps({"model": "m", "tools": [TIMER], "stream": True})
    for _ in range(3):
        async with rig.http.post("/v1/chat/completions", data=body) as response:
            await response.read()
    assert {seen.body.decode() for seen in backend.seen} == {body}
    assert backend.asked == ["/v1/models"]


async def test_a_backend_that_needs_the_clients_key_is_asked_with_it(start, backend):
    async def models(request):
        is_known = request.headers.get("Authorization") == "Bearer sk-test"
        listed = {"data": [{"id": "m", "owned_by": "vllm"}]}
        return await (fails(200, listed) if is_known else fails(401, {}))(request)

    backend.own["/v1/models"] = models
    await (await start()).ask()
    assert backend.seen[0].json["return_token_ids"] is True


async def test_a_backend_that_lists_nothing_holds_no_turn_up_and_is_told_by_its_reply(
    start, backend
):
    backend.own["/v1/models"] = lambda _: asyncio.Event().wait()
    backend.will(GOOD | {"extra": {"system_fingerprint": "vllm-0.35.0"}})
    rig = await start()
    for _ in range(2):
        assert (await rig.ask()).calls == SEVEN
    assert ["return_token_ids" in seen.json for seen in backend.seen] == [False, True]


@pytest.mark.parametrize("arguments", ["", '{"minutes": 7, "label": "a"'])
async def test_on_vllm_without_raw_text_nothing_is_filled_in(start, backend, arguments):
    optional = {**TIMER, "function": {"name": "set_timer", "parameters": {"properties": {"a": {}}}}}
    for owner, is_delivered in (("someone", True), ("vllm", False)):
        backend.is_a(owner)
        backend.will(calls(arguments))
        got = await (await start("defaults: {retries: 0}")).ask(("messages", True), [optional])
        assert bool(got.calls) == is_delivered


@pytest.mark.parametrize(("first", "requests"), [(BAD, 3), (says("", raw=RAW), 4)])
async def test_a_reask_goes_on_without_logprobs_that_ollama_rejects(rig, backend, first, requests):
    async def no_logprobs(request):
        if (await request.json()).get("logprobs"):
            return await fails(400, {"error": "logprobs is not supported with tools"})(request)
        return await answer(request, GOOD)

    for count in (requests, 2):  # the second turn has learnt not to ask for them
        backend.will(first | {"extra": OLLAMA}, no_logprobs)
        assert (await rig.ask()).calls == SEVEN
        assert len(backend.seen) == count


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (500, {"message": "tool 'beep' not found"}),
        (500, {"message": "mismatched arg_key and arg_value counts"}),
        (500, {"message": "expected element type <function> but have <parameter>"}),
        (500, {"message": "The call was cut", "code": "incomplete_tool_call"}),
        (400, {"message": "Expecting ':' delimiter: line 1 column 9 (char 8)"}),
    ],
)
async def test_parser_errors_are_reasked(rig, backend, status, error):
    backend.will(fails(status, {"error": error}), GOOD)
    assert (await rig.ask(("messages", False))).calls == SEVEN


@pytest.mark.parametrize(
    "error",
    [
        'error: {"code": 400, "message": "out of memory"}\n\n',
        "event: error\ndata: out of memory\n\n",
        'data: {"object": "error", "message": "out of memory"}\n\n',
    ],
)
async def test_no_call_follows_an_error_event_of_any_shape(rig, backend, error):
    backend.will(streams(error), GOOD)
    async with rig.post(stream=True) as response:
        assert (await response.text(), len(backend.seen)) == (error, 1)


async def test_llama_cpps_bare_error_event_in_messages(rig, backend):
    error = {"code": 500, "message": "Invalid diff: now finding less", "type": "server_error"}
    start = wire.messages(says("Hi"), {"stream": True})[0]
    backend.will(streams(start, wire.sse(error)), GOOD)
    assert (await rig.ask(("messages", True))).calls == SEVEN


@pytest.mark.parametrize("stream", [False, True])
async def test_after_a_reask_the_previous_response_holds_the_delivered_call(rig, backend, stream):
    stored = wire.responses(GOOD, {}).replace("resp_1", "resp_again")
    backend.will(BAD, fails(200, stored.encode()), says("Done."))
    first = await rig.ask(("responses", stream))
    await rig.ask(("responses", stream), previous_response_id=first.raw.id)
    assert backend.seen[-1].json["previous_response_id"] == "resp_again"


@pytest.mark.parametrize(
    ("fields", "replayed_calls"),
    [
        ({"store": True}, 0),
        ({"previous_response_id": "resp_0"}, 0),
        ({"previous_response_id": "resp_0", "store": False}, 1),
        ({}, 1),
    ],
)
async def test_a_refused_call_stays_out_of_a_stored_history(rig, backend, fields, replayed_calls):
    backend.will(BAD, GOOD)
    assert (await rig.ask(("responses", False), **fields)).calls == SEVEN
    history = backend.seen[-1].json["input"]
    assert [item.get("type") for item in history].count("function_call") == replayed_calls
    assert "[toolmend]" in str(history[-1])


@pytest.mark.parametrize(
    ("owner", "protocol", "choice"),
    [
        ("llamacpp", "chat", "required"),
        ("llamacpp", "messages", {"type": "any"}),
        ("sglang", "chat", {"type": "function", "function": {"name": "set_timer"}}),
        ("sglang", "responses", {"type": "function", "name": "set_timer"}),
    ],
)
async def test_constrain_forces_one_tool_where_that_is_surest(
    start, backend, owner, protocol, choice
):
    backend.is_a(owner)
    backend.will(
        calls('{"label": "tea", "minutes": "soon"}'), calls('{"minutes": 7, "label": "x"}')
    )
    rig = await start("defaults: {constrain: true, retries: 1, protocol: native}")
    got = await rig.ask((protocol, False))
    assert got.calls == [("set_timer", {"label": "tea", "minutes": 7})]
    forced = backend.seen[1].json
    assert (forced["tool_choice"], "label" in str(forced["tools"])) == (choice, False)


@pytest.mark.parametrize(
    ("raw", "is_tidied", "delivered"),
    [
        ('{"minutes": 7}<|eot_id|>', False, SEVEN),
        ('{"minutes": 7}<|eot_id|>', True, []),
        ('{"minutes": 7', False, []),
    ],
)
async def test_a_forced_answer_that_the_parser_drops_is_read_in_the_raw_text(
    start, backend, raw, is_tidied, delivered
):
    row = {"tokens": [1] * 10, "detokenized": raw}
    as_vllm(backend, row, lambda text: text.replace(" .", ".") if is_tidied else text)
    dropped = json.loads(wire.chat(says(""), {}))
    dropped["choices"][0]["token_ids"] = row["tokens"]
    backend.will(calls('{"minutes": "soon"}'), fails(200, dropped))
    rig = await start("defaults: {constrain: true, retries: 1}")
    assert (await rig.ask()).calls == delivered


async def test_constrain_is_skipped_where_nothing_forces(start, backend):
    backend.is_a("library")
    backend.will(BAD, GOOD)
    rig = await start("defaults: {constrain: true, retries: 1}")
    assert (await rig.ask(("messages", False))).calls == SEVEN
    assert "output_config" not in backend.seen[1].json


async def test_a_prompt_that_ollama_has_cut_is_warned_of_once(start, backend, caplog):
    caplog.set_level(logging.WARNING)
    backend.is_a("library")
    rig = await start()
    image = [{"type": "image_url", "image_url": {"url": "data:," + "x" * 50_000}}]
    for content, warnings in (("Go.", 0), (image, 0), ("word " * 5000, 1), ("word " * 5000, 1)):
        await rig.ask(history=[{"role": "user", "content": content}])
        assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == warnings


async def test_a_body_that_we_cannot_read_is_relayed_unless_an_allowlist_applies(start, backend):
    backend.will(fails(200, b"theirs"))
    body, headers = b"\x28\xb5\x2f\xfd", {"Content-Encoding": "zstd"}
    for profiles, status in (("", 200), ("profiles: {m: {tools: [read]}}", 415)):
        rig = await start(profiles)
        async with rig.http.post("/v1/responses", data=body, headers=headers) as response:
            assert response.status == status
    assert [(seen.body, seen.headers["Content-Encoding"]) for seen in backend.seen] == [
        (body, "zstd")
    ]
