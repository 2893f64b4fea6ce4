"""The real SDKs, with their stream accumulators, behind one function."""

import json
import ssl
from dataclasses import dataclass
from functools import cached_property

import anthropic
import ollama
import openai

from tests.support.backend import PROMPT

ERRORS = (openai.APIError, anthropic.APIError, ollama.ResponseError)
_KEYS = {"api_key": "sk-test", "max_retries": 0}
_NO_CA = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's takes longer than a test


@dataclass
class Got:
    text: str
    all_calls: list
    finish: str
    tokens: int | None
    prompt_tokens: int | None
    raw: object

    @property
    def calls(self):
        """Those that a client would run, so not the one that carries the coaching."""
        return [call for call in self.all_calls if call[0] != "toolmend_error"]


class Clients:
    """Each SDK is set up when it is first used, since most tests need only one."""

    def __init__(self, url):
        self._url, self._opened = url, []

    @cached_property
    def openai(self):
        http = openai.DefaultAsyncHttpxClient(verify=_NO_CA)
        return self._open(openai.AsyncOpenAI(base_url=f"{self._url}/v1", http_client=http, **_KEYS))

    @cached_property
    def anthropic(self):
        http = anthropic.DefaultAsyncHttpxClient(verify=_NO_CA)
        return self._open(anthropic.AsyncAnthropic(base_url=self._url, http_client=http, **_KEYS))

    @cached_property
    def ollama(self):
        return self._open(ollama.AsyncClient(self._url, verify=_NO_CA))

    def _open(self, client):
        self._opened.append(client)
        return client

    async def close(self):
        for client in self._opened:
            await client.close()

    async def ask(self, protocol, stream, tools, model="m", **more):
        user = [{"role": "user", "content": PROMPT}]
        return await getattr(self, f"_{protocol}")(
            stream, tools, model, more.pop("history", user), more
        )

    async def _chat(self, stream, tools, model, history, more):
        chat, fields = self.openai.chat.completions, _as_it_is(more, messages=history, tools=tools)
        fields |= {"model": model, "messages": []}
        if stream:
            usage = {"include_usage": True}
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            async for chunk in await chat.create(**fields, stream=True, stream_options=usage):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = await chat.create(**fields)
        message = reply.choices[0].message
        calls = message.tool_calls or []
        assert len({call.id for call in calls} - {None, ""}) == len(calls)
        assert message.role == "assistant"
        pairs = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
        tokens = _counts(reply.usage, "completion_tokens", "prompt_tokens")
        return Got(message.content or "", pairs, reply.choices[0].finish_reason, *tokens, reply)

    async def _messages(self, stream, tools, model, history, more):
        functions = [dict(tool["function"]) for tool in tools]
        tools = [{"input_schema": each.pop("parameters", {}), **each} for each in functions]
        if isinstance(choice := more.get("tool_choice"), str):
            more["tool_choice"] = {"type": {"required": "any"}.get(choice, choice)}
        fields = {"model": model, "messages": [], "max_tokens": 999} | _as_it_is(
            more, messages=history, tools=tools
        )
        if stream:
            async with self.anthropic.messages.stream(**fields) as events:
                reply = await events.get_final_message()
        else:
            reply = await self.anthropic.messages.create(**fields)
        text = "".join(block.text for block in reply.content if block.type == "text")
        calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
        finish = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
        tokens = _counts(reply.usage, "output_tokens", "input_tokens")
        return Got(text, calls, finish.get(reply.stop_reason, reply.stop_reason), *tokens, reply)

    async def _responses(self, stream, tools, model, history, more):
        tools = [{"type": "function", **tool["function"]} for tool in tools]
        fields = {"model": model, "input": []} | _as_it_is(more, input=history, tools=tools)
        if stream:
            async with self.openai.responses.stream(**fields) as accumulator:
                events = [event async for event in accumulator]
            reply = events[-1].response
            _check_copies(events, reply)
        else:
            reply = await self.openai.responses.create(**fields)
        calls = [
            (i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"
        ]
        finish = {"incomplete": "length", "completed": "tool_calls" if calls else "stop"}
        tokens = _counts(reply.usage, "output_tokens", "input_tokens")
        return Got(reply.output_text, calls, finish.get(reply.status, reply.status), *tokens, reply)

    async def _ollama(self, stream, tools, model, history, more):
        # The SDK's own Tool class drops most of a schema, so the tools go in as they are.
        body = {"model": model, "messages": history, "tools": tools, "stream": stream, **more}
        reply = await self.ollama._request(
            ollama.ChatResponse, "POST", "/api/chat", json=body, stream=stream
        )
        lines = [line async for line in reply] if stream else [reply]
        assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
        functions = [call.function for line in lines for call in line.message.tool_calls or ()]
        calls = [(function.name, function.arguments) for function in functions]
        finish = (
            "tool_calls" if calls and lines[-1].done_reason == "stop" else lines[-1].done_reason
        )
        text = "".join(line.message.content or "" for line in lines)
        return Got(
            text, calls, finish, *_counts(lines[-1], "eval_count", "prompt_eval_count"), lines
        )


def _as_it_is(options, **fields):
    """An SDK would walk these fields by their types, which takes longer than the request does."""
    return options | {"extra_body": fields | options.get("extra_body", {})}


def _counts(usage, *names):
    return [getattr(usage, name, None) for name in names]


def _check_copies(events, final):
    """Numbers are dense, and every copy of a call's arguments or a message's text agrees."""
    assert [event.sequence_number for event in events] == list(range(len(events)))
    added = [event.output_index for event in events if event.type == "response.output_item.added"]
    assert added == list(range(len(final.output)))
    for index, item in enumerate(final.output):
        own = [event for event in events if getattr(event, "output_index", None) == index]
        assert {event.item_id for event in own if hasattr(event, "item_id")} <= {item.id}
        joined = "".join(event.delta for event in own if event.type.endswith(".delta"))
        if item.type == "function_call":
            assert joined == own[-2].arguments == own[-1].item.arguments == item.arguments
        elif item.type == "message":
            assert joined == own[-3].text == own[-2].part.text == own[-1].item.content[0].text
            assert joined == item.content[0].text
