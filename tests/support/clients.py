"""The real SDKs, with their stream accumulators, behind one function."""

import ssl
from functools import cached_property

import anthropic
import ollama
import openai

from tests.support import exchanges

ERRORS = (openai.APIError, anthropic.APIError, ollama.ResponseError)
_KEYS = {"api_key": "sk-test", "max_retries": 0}
_NO_CA = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's takes longer than a test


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

    async def ask(self, protocol, stream, tools, model="m", history=None, **more):
        fields = {"model": model} | exchanges.options(protocol, stream, more)
        said = exchanges.conversation(protocol, tools, history)
        return await getattr(self, f"_{protocol}")(stream, said, fields)

    async def _chat(self, stream, said, fields):
        chat, fields = self.openai.chat.completions, _as_it_is(said, fields)
        if not stream:
            return exchanges.from_chat(await chat.create(messages=[], **fields))
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        async for chunk in await chat.create(messages=[], stream=True, **fields):
            state.handle_chunk(chunk)
        return exchanges.from_chat(state.current_completion_snapshot)

    async def _messages(self, stream, said, fields):
        messages, fields = self.anthropic.messages, _as_it_is(said, fields)
        if not stream:
            return exchanges.from_messages(await messages.create(messages=[], **fields))
        async with messages.stream(messages=[], **fields) as events:
            return exchanges.from_messages(await events.get_final_message())

    async def _responses(self, stream, said, fields):
        responses, fields = self.openai.responses, _as_it_is(said, fields)
        if not stream:
            return exchanges.from_responses(await responses.create(input=[], **fields))
        async with responses.stream(input=[], **fields) as events:
            return exchanges.from_responses_events([event async for event in events])

    async def _ollama(self, stream, said, fields):
        # The SDK's own Tool class drops most of a schema, so the tools go in as they are.
        body = said | {"stream": stream} | fields
        reply = await self.ollama._request(
            ollama.ChatResponse, "POST", "/api/chat", json=body, stream=stream
        )
        return exchanges.from_ollama([line async for line in reply] if stream else [reply])


def _as_it_is(said, fields):
    """An SDK would walk the conversation by its types, which takes longer than the request does."""
    return fields | {"extra_body": said | fields.get("extra_body", {})}
