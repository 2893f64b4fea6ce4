"""The case suite. tests/cases/README.md has its format."""

import json
import re

import yaml

from tests.support import ROOT

CASES = ROOT / "tests/cases"
_SENTENCE = re.compile(r"(?:^|(?<=>))[A-Z]\w* [^<>{}\n]+[.?]", re.MULTILINE)
_MARKUP = re.compile(r'</?(?:tool|function|parameter)|\[TOOL_CALL|<[|｜]|"arguments"|\w\(\w+=')


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters or {}, **more}}


def _edge(case, tools):
    name = case.get("tool", "write")
    if "text" in case:
        reply = {"content": case["text"], "finish": "stop"}
    else:
        call = {"name": case.get("name", name), "arguments": case["arguments"]}
        reply = {"calls": [call], "finish": "tool_calls"}
    expect = {"outcome": case.get("is", "repaired")}
    if "want" in case:
        wanted = case["want"] if isinstance(case["want"], list) else [case["want"]]
        expect["calls"] = [{"name": name, "arguments": arguments} for arguments in wanted]
        expect["content"] = case.get("prose", "")
    offered = [tool(each, tools[each]) for each in dict.fromkeys((name, "write", "run"))]
    return {"id": json.dumps(reply), "tools": offered, "reply": reply, "expect": expect}


def _load():
    texts = [path.read_text("utf-8") for path in sorted(CASES.glob("*.jsonl"))]
    edges = yaml.safe_load((CASES / "edges.yaml").read_text("utf-8"))
    cases = [json.loads(line) for text in texts for line in text.split("\n") if line]
    leaks = yaml.safe_load((CASES / "leaks.yaml").read_text("utf-8"))
    return cases + [_edge(case, edges["tools"]) for case in edges["cases"] + leaks["cases"]]


SUITE = _load()


def canonical(value):
    """Text that is equal only for equal JSON: true is not 1, and 40.0 is not 40."""
    return json.dumps(value, sort_keys=True)


def _is_the_prose(text, case):
    """Whether `text` is what should be left of the reply's text, beside its calls."""
    said, expect = case["reply"].get("content") or "", case["expect"]
    if text == said and (expect["outcome"] == "clean" or "reask" in case):  # nothing was read in it
        return True
    if "content" in expect:
        return text.split() == (expect["content"] or "").split()
    if expect["outcome"] == "either":  # a sibling may have been refused
        text = text.partition("[toolmend]")[0].rstrip()
    characters = iter(said)
    adds_nothing = all(character in characters for character in text)
    keeps_sentences = all(sentence in text for sentence in _SENTENCE.findall(said))
    return adds_nothing and keeps_sentences and not _MARKUP.search(text.rpartition("</think>")[2])


def fault_in(case, text, calls):
    """What is wrong, if anything, with the text and the (name, arguments) pairs that came."""
    expect, reply = case["expect"], case["reply"]
    outcome = expect["outcome"]
    if calls or outcome in ("clean", "repaired"):
        wanted = [(c["name"], c["arguments"]) for c in expect.get("calls", ())]
        if outcome == "clean":
            wanted = [(c["name"], json.loads(c["arguments"])) for c in reply["calls"]]
        fine = canonical(calls) == canonical(wanted) and _is_the_prose(text, case)
    else:
        unchanged = text == (reply.get("content") or "") and not reply.get("calls")
        coached = all(word in text for word in ("[toolmend]", *expect.get("mentions", ())))
        fine = {"text": unchanged, "refused": coached, "either": unchanged or coached}[outcome]
    return None if fine else f"{case['id']}: wanted {expect}, got {text!r} and {calls}"
