"""A client with no SDK, for sweeps of many requests. An SDK takes as long as the proxy does."""

import json
import re

from tests.support import exchanges, wire
from tests.support.backend import PROTOCOLS

_PATHS = dict(zip(PROTOCOLS, wire.BY_PATH, strict=True))


class Fields(dict):
    """A JSON object that is read as an SDK's is: by attribute, with None for what is absent."""

    __getattr__ = dict.get


async def ask(http, mode, tools, history=None, **more):
    protocol, stream = mode
    body = {"model": "m", "stream": stream} | exchanges.conversation(protocol, tools, history)
    body |= exchanges.options(protocol, stream, more)
    async with http.post(_PATHS[protocol], json=body, raise_for_status=True) as response:
        data = await response.read()
    texts = re.findall(rb"^(?:data: )?(\{.*)", data, re.MULTILINE) if stream else [data]
    events = [json.loads(text, object_hook=Fields) for text in texts]
    match protocol:
        case "chat":
            return exchanges.from_chat(_completion(events) if stream else events[0])
        case "messages":
            return exchanges.from_messages(_message(events) if stream else events[0])
        case "responses" if stream:
            return exchanges.from_responses_events(events)
        case "responses":
            return exchanges.from_responses(events[0])
        case "ollama":
            return exchanges.from_ollama(events)


def _completion(chunks):
    choices = [choice for chunk in chunks for choice in chunk.choices]
    calls = {}
    for part in (part for choice in choices for part in choice.delta.tool_calls or ()):
        call = calls.setdefault(part.index, Fields(id=part.id, function=Fields()))
        for key in ("name", "arguments"):
            call.function[key] = call.function.get(key, "") + (part.function.get(key) or "")
    message = Fields(
        role="".join(choice.delta.role or "" for choice in choices),
        content="".join(choice.delta.content or "" for choice in choices),
        tool_calls=list(calls.values()),
    )
    (finish,) = filter(None, (choice.finish_reason for choice in choices))
    return Fields(choices=[Fields(message=message, finish_reason=finish)], usage=chunks[-1].usage)


def _message(events):
    start, *middle, delta, stop = events
    ends = [start.type, delta.type, stop.type]
    assert ends == ["message_start", "message_delta", "message_stop"]
    blocks = [event for event in middle if event.type == "content_block_start"]
    assert [event.index for event in blocks] == list(range(len(blocks)))
    content = [_block([each for each in middle if each.index == event.index]) for event in blocks]
    return Fields(content=content, stop_reason=delta.delta.stop_reason, usage=delta.usage)


def _block(events):
    start, *middle, stop = events
    assert stop.type == "content_block_stop"
    block = start.content_block
    text = (block.text or "") + "".join(event.delta.text or "" for event in middle)
    arguments = "".join(event.delta.partial_json or "" for event in middle)
    return Fields(block, text=text, input=json.loads(arguments) if arguments else block.input)
