"""One scripted reply, written in each protocol as a backend would, plain or as events."""

import itertools
import json


class Split(str):
    """A text that is streamed in these very pieces."""

    def __new__(cls, pieces):
        text = super().__new__(cls, "".join(pieces := list(pieces)))
        text.pieces = pieces
        return text


def pieces(text, size=5):
    if isinstance(text, Split):
        return text.pieces
    return [text[start : start + size] for start in range(0, len(text or ""), size)]


def sse(event, named=False):
    head = f"event: {event['type']}\n" if named else ""
    return f"{head}data: {json.dumps(event, ensure_ascii=False)}\n\n"


def _calls(reply):
    made = enumerate(reply.get("calls") or ())
    return [(c.get("id", f"call_{i}"), c["name"], c["arguments"]) for i, c in made]


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _with_objects(document, reply):
    """Put each call's arguments in as their own text, or as a string if that is not JSON."""
    text = json.dumps(document)
    for call_id, _, arguments in _calls(reply):
        try:
            json.loads(_text(arguments), parse_constant=int)
            raw = _text(arguments).replace("\n", " ")
        except ValueError:
            raw = json.dumps(arguments)
        text = text.replace(f'"@{call_id}"', raw)
    return text


def chunk(delta, finish=None, index=0, **more):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return sse({**head, "choices": [choice], **more})


def chat(reply, request):
    tokens, extra = reply.get("tokens", 10), reply.get("extra", {})
    usage = {"prompt_tokens": 5, "completion_tokens": tokens, "total_tokens": 5 + tokens}
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in _calls(reply)
    ]
    logprobs = {"content": [{"token": t, "logprob": 0} for t in pieces(reply.get("raw"), 1)]}
    peeked = {"logprobs": logprobs} if request.get("logprobs") else {}
    if not request.get("stream") and "deltas" not in reply:
        message = {"role": "assistant", "content": reply.get("content")}
        message |= {"reasoning_content": reply["reasoning"]} if reply.get("reasoning") else {}
        message |= {"tool_calls": calls} if calls else {}
        choice = {"index": 0, "message": message, "finish_reason": reply["finish"], **peeked}
        head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m"}
        return json.dumps({**head, "choices": [choice], "usage": usage, **extra})
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in pieces(reply.get("reasoning"))]
    deltas += [{"content": piece} for piece in pieces(reply.get("content"))]
    for index, call in enumerate(calls):
        arguments = call["function"]["arguments"]
        split = pieces(arguments) if isinstance(arguments, str) else []
        first = {**call["function"], "arguments": "" if split else arguments}
        deltas.append({"tool_calls": [{**call, "index": index, "function": first}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in split]
    events = [chunk(delta, **extra) for delta in reply.get("deltas", deltas)]
    events += [chunk({}, choices=[{"index": 0, "delta": {}, **peeked}])] if peeked else []
    events += [chunk({}, reply["finish"], **extra)] if reply["finish"] else []
    events += [chunk({}, choices=[], usage=usage)] if request.get("stream_options") else []
    return events + (["data: [DONE]\n\n"] if reply.get("done", True) else [])


def messages(reply, request):
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
    stop = reasons.get(reply["finish"], reply["finish"])
    usage = {"input_tokens": 5, "output_tokens": reply.get("tokens", 10)}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    blocks = []
    if thought := reply.get("reasoning"):
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(thought)]
        deltas.append({"type": "signature_delta", "signature": "signed"})
        whole = {"type": "thinking", "thinking": thought, "signature": "signed"}
        blocks.append((whole, {"thinking": "", "signature": ""}, deltas))
    if text := reply.get("content"):
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(text)]
        blocks.append(({"type": "text", "text": text}, {"text": ""}, deltas))
    for call_id, name, arguments in _calls(reply):
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(_text(arguments))]
        whole = {"type": "tool_use", "id": call_id, "name": name, "input": f"@{call_id}"}
        blocks.append((whole, {"input": {}}, deltas))
    if not request.get("stream"):
        return _with_objects(
            {**head, "content": [b[0] for b in blocks], "stop_reason": stop}, reply
        )
    events = [{"type": "message_start", "message": {**head, "content": []}}]
    for index, (whole, emptied, deltas) in enumerate(blocks):
        events.append(
            {"type": "content_block_start", "index": index, "content_block": whole | emptied}
        )
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    if stop:
        events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
        events.append({"type": "message_stop"})
    return [sse(event, named=True) for event in events]


def responses(reply, request):
    items = []
    if thought := reply.get("reasoning"):
        summary = [{"type": "summary_text", "text": thought}]
        kind = "reasoning_summary_text.delta"
        steps = [(kind, {"summary_index": 0, "delta": piece}) for piece in pieces(thought)]
        items.append(({"type": "reasoning", "summary": summary}, {"summary": []}, steps))
    if text := reply.get("content"):
        part, at = {"type": "output_text", "text": text, "annotations": []}, {"content_index": 0}
        steps = [("content_part.added", {**at, "part": {**part, "text": ""}})]
        steps += [("output_text.delta", {**at, "delta": p, "logprobs": []}) for p in pieces(text)]
        steps += [("output_text.done", {**at, "text": text, "logprobs": []})]
        steps += [("content_part.done", {**at, "part": part})]
        items.append(
            ({"type": "message", "role": "assistant", "content": [part]}, {"content": []}, steps)
        )
    for (call_id, _, arguments), call in zip(_calls(reply), reply.get("calls") or (), strict=True):
        steps = [("function_call_arguments.delta", {"delta": p}) for p in pieces(_text(arguments))]
        steps += [("function_call_arguments.done", {"arguments": _text(arguments)})]
        item = {"type": "function_call", "call_id": call_id, **call}
        items.append((item, {"arguments": ""}, steps))
    output = [{"id": f"item_{i}", "status": "completed", **item[0]} for i, item in enumerate(items)]
    status = {"length": "incomplete", "failed": "failed"}.get(reply["finish"], "completed")
    tokens = reply.get("tokens", 10)
    usage = {"input_tokens": 5, "output_tokens": tokens, "total_tokens": 5 + tokens}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    final = {**head, "status": status, "output": output, "usage": usage}
    if not request.get("stream"):
        return json.dumps(final)
    events = [("created", {"response": {**head, "status": "in_progress"}})]
    for index, (item, (_, emptied, steps)) in enumerate(zip(output, items, strict=True)):
        at = {"output_index": index}
        events.append(("output_item.added", {**at, "item": item | emptied}))
        events += [(kind, {**at, "item_id": item["id"], **fields}) for kind, fields in steps]
        events.append(("output_item.done", {**at, "item": item}))
    events += [(status, {"response": final})] if reply["finish"] else []
    return [
        sse({"type": f"response.{kind}", "sequence_number": number, **fields}, named=True)
        for number, (kind, fields) in enumerate(events)
    ]


def ollama(reply, request):
    def line(done=None, **fields):
        head = {"model": "m", "created_at": f"2026-01-01T00:00:00.{next(ticks)}Z"}
        message = {"role": "assistant", "content": "", **fields}
        return _with_objects(
            {**head, "message": message, "done": bool(done), **(done or {})}, reply
        )

    ticks = itertools.count(1, 7919)
    reason = "length" if reply["finish"] == "length" else "stop"
    done = {"done_reason": reason, "prompt_eval_count": 5, "eval_count": reply.get("tokens", 10)}
    if request.get("logprobs"):
        done["logprobs"] = [{"token": t, "logprob": 0} for t in pieces(reply.get("raw"), 1)]
    calls = [
        {"id": i, "function": {"name": name, "arguments": f"@{i}"}} for i, name, _ in _calls(reply)
    ]
    if request.get("stream") is False:
        said = {"content": reply.get("content") or "", "thinking": reply.get("reasoning")}
        return line(done, **said, **({"tool_calls": calls} if calls else {}))
    lines = [line(thinking=piece) for piece in pieces(reply.get("reasoning"))]
    lines += [line(content=piece) for piece in pieces(reply.get("content"))]
    lines += [line(tool_calls=[call]) for call in calls]
    return [f"{each}\n" for each in lines + ([line(done)] if reply["finish"] else [])]


BY_PATH = {
    "/v1/chat/completions": chat,
    "/v1/messages": messages,
    "/v1/responses": responses,
    "/api/chat": ollama,
}
