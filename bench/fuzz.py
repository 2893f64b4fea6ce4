"""Coverage-guided fuzzing of the reader, the cascade and the rescue. Takes libFuzzer's flags."""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["repair"]):
    from repair import Clean, Toolset, Unrepairable, tokens
    from repair.dialects.formats import FORMATS
    from repair.leaks.quoting import QUOTATIONS
    from repair.reading.reader import Reader
    from repair.values import Sources, strict_object

from tests.support.leaked import pieces, read
from tests.support.suite import SUITE

CASES = [case for case in SUITE if "deltas" not in case["reply"]]
TOOLSETS = [Toolset(case["tools"]) for case in CASES]


def check_call(tools, name, arguments):
    outcome = tools.repair(name, arguments)
    if isinstance(outcome, Unrepairable):
        outcome.coaching.encode()
        return
    for call in outcome.calls:
        assert strict_object(call.arguments) is not None, call
        assert isinstance(tools.repair(call.name, call.arguments), Clean), call


def check_reader(text):
    """On standard JSON it must agree with json, and need no rule."""
    value = strict_object(text)
    if value is not None and len(text) < 120 and "e" not in text.lower():
        reader = Reader(text, Sources())
        assert json.loads(reader.sources.dump(reader.value(0)[0])) == value
        assert not reader.rules


def check_text(tools, text, step):
    """However it is split it reads the same, and it stays as it is unless it is an attempt."""
    whole = read(text, tools=tools)
    assert read(*pieces(text, step), tools=tools) == whole
    assert whole.calls or whole.refusals or whole.text == text
    quoted = "It says:\n" + "".join(f"> {line}\n" for line in text.split("\n"))
    assert read(quoted, tools=tools) == (quoted, [], [], ())
    for name, arguments in whole.calls:
        check_call(tools, name, json.dumps(arguments))


def one_input(data):
    number = int.from_bytes(data[:2]) % len(CASES)
    tools, text = TOOLSETS[number], data[3:].decode("utf-8", "replace")
    name, _, arguments = text.partition("\0")
    check_reader(arguments)
    check_call(tools, name, arguments)
    check_text(tools, text, 1 + sum(data[2:3]) % 9)


def dictionary():
    """Coverage does not see into regular expressions, so the fuzzer is told the markup."""
    words = [each for row in FORMATS for each in (*row.wrappers, *row.heads, *row.closers)]
    for pairs in (
        QUOTATIONS,
        {"<think>": "</think>", "<reasoning>": "<|end_of_thought|>"},
        tokens.CHANNELS,
    ):
        words += [*pairs, *pairs.values()]
    words += ["\n```\n", "\n\n", "\n> ", "\n    ", "<|im_start|>", "</parameter>"]
    encoded = (word.replace("{name}", "run").encode() for word in words)
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in encoded)


def main():
    with tempfile.TemporaryDirectory() as corpus, tempfile.NamedTemporaryFile("w") as words:
        print(dictionary(), file=words, flush=True)
        for number, case in enumerate(CASES):
            reply = case["reply"]
            calls = [f"{call['name']}\0{call['arguments']}" for call in reply.get("calls") or ()]
            text = calls[0] if calls else reply.get("content") or reply["reasoning"]
            Path(corpus, str(number)).write_bytes(number.to_bytes(2) + b"\0" + text.encode())
        flags = ["-max_len=600", "-timeout=5", f"-dict={words.name}"]
        atheris.Setup([*sys.argv, *flags, corpus], one_input)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
