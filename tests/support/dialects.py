"""Writing a call in each leaked format, and damaging it as models do."""

import json
import re

from repair.tokens import MINIMAX_NAMESPACE as M3


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _envelope(template, key="arguments"):
    return lambda name, arguments: template.replace("$", _json({"name": name, key: arguments}))


def _named(template):
    return lambda name, arguments: template.replace("@", name).replace("$", _json(arguments))


def _pairs(template, pair, between=""):
    def write(name, arguments):
        body = between.join(pair(key, value) for key, value in arguments.items())
        return template.replace("@", name).replace("$", body)

    return write


def _python(template):
    return _pairs(template, "{}={!r}".format, ", ")


def _keys_and_values(template, tag):
    key, value = tag.format("key"), tag.format("value")
    return _pairs(template, f"<{key}>{{}}</{key}><{value}>{{}}</{value}>".format)


def _minicpm_pair(key, value):
    text = f"<![CDATA[{value}]]>" if re.search("[<&\n]", str(value)) else value
    return f'<param name="{key}">{text}</param>'


def _gemma(template, quote):
    return _pairs(template, lambda key, value: f"{key}:{quote}{value}{quote}", ",")


JSON_DIALECTS = {
    "hermes": _envelope("<tool_call>\n$\n</tool_call>"),
    "mistral-list": _envelope("[TOOL_CALLS][$]"),
    "mistral": _named("[TOOL_CALLS]@[ARGS]$"),
    "llama": _envelope("<|python_tag|>$", "parameters"),
    "llama-tag": _named("<function=@>$</function>"),
    "deepseek-v3": _named(
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>@\n```json\n$\n```"
        "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    ),
    "deepseek-v3.1": _named("<｜tool▁call▁begin｜>@<｜tool▁sep｜>$<｜tool▁call▁end｜>"),
    "kimi-k2": _named(
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.@:0"
        "<|tool_call_argument_begin|>$<|tool_call_end|><|tool_calls_section_end|>"
    ),
    "harmony": _named(
        "<|start|>assistant<|channel|>commentary to=functions.@ "
        "<|constrain|>json<|message|>$<|call|>"
    ),
    "granite": _envelope("<|tool_call|>[$]"),
    "phi": _envelope("functools[$]"),
    "internlm": _envelope("<|action_start|><|plugin|>$<|action_end|>", "parameters"),
    "lm-studio": _envelope("[TOOL_REQUEST]$[END_TOOL_REQUEST]"),
    "longcat-json": _envelope("<longcat_tool_call>$</longcat_tool_call>"),
    "inkling": lambda name, arguments: _envelope(
        f"<|message_model|>{name}<|content_invoke_tool_json|>$<|end_message|>", "args"
    )(name, arguments),
    "narrated": _named("[Calling tool: @ with arguments: $]"),
    "bare": _envelope("$"),
    "improvised": _envelope("<tools>\n$\n</tools>"),
    "arrows": _pairs(
        '[TOOL_CALL]\n{tool => "@", args => {\n$\n}}\n[/TOOL_CALL]',
        lambda key, value: f"--{key} {_json(value)}",
        "\n",
    ),
}
PYTHON_DIALECTS = {
    "python": _python("@($)"),
    "python-list": _python("[@($)]"),
    "python-strings": lambda *call: repr([_python("@($)")(*call)]),
    "lfm": _python("<|tool_call_start|>[@($)]<|tool_call_end|>"),
    "olmo": _python("<function_calls>@($)</function_calls>"),
}
RAW_DIALECTS = {
    "qwen": _pairs(
        "<tool_call>\n<function=@>\n$</function>\n</tool_call>",
        "<parameter={}>\n{}\n</parameter>\n".format,
    ),
    "glm": _pairs(
        "<tool_call>@$</tool_call>", "<arg_key>{}</arg_key><arg_value>{}</arg_value>".format
    ),
    "deepseek-v3.2": _pairs(
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="@">\n$</｜DSML｜invoke>\n'
        "</｜DSML｜function_calls>",
        '<｜DSML｜parameter name="{}" string="true">{}</｜DSML｜parameter>\n'.format,
    ),
    "kimi-k3": _pairs(
        '<|open|>tools<|sep|><|open|>call tool="@" index="1"<|sep|>$<|close|>call<|sep|>'
        "<|close|>tools<|sep|>",
        '<|open|>argument key="{}" type="string"<|sep|>{}<|close|>argument<|sep|>'.format,
    ),
    "minimax-m2": _pairs(
        '<minimax:tool_call>\n<invoke name="@">\n$</invoke>\n</minimax:tool_call>',
        '<parameter name="{}">{}</parameter>\n'.format,
    ),
    "minimax-m3": _pairs(
        f'{M3}<tool_call>\n{M3}<invoke name="@">${M3}</invoke>\n{M3}</tool_call>',
        lambda key, value: f"{M3}<{key}>{value}{M3}</{key}>",
    ),
    "minicpm": _pairs('<function name="@">$</function>', _minicpm_pair),
    "longcat": _keys_and_values("<longcat_tool_call>@$</longcat_tool_call>", "longcat_arg_{}"),
    "hy3": _keys_and_values(
        "<tool_calls:os>\n<tool_call:os>@<tool_sep:os>\n$</tool_call:os>\n</tool_calls:os>",
        "arg_{}:os",
    ),
    "horizon": _keys_and_values(
        "<ifm|tool_calls><ifm|tool_call>@\n$</ifm|tool_call></ifm|tool_calls>", "ifm|arg_{}"
    ),
    "muse": _pairs(
        "<|start|>assistant to=@<|message|><atem:function_calls>\n"
        '<atem:invoke name="@">\n$</atem:invoke>\n</atem:function_calls><|eom|>',
        '<atem:parameter name="{}">{}</atem:parameter>\n'.format,
    ),
    "elements": _pairs("<@>\n$</@>", "<{0}>{1}</{0}>\n".format),
    "gemma": _gemma("<|tool_call>call:@{$}<tool_call|>", '<|"|>'),
    "function-gemma": _gemma("<start_function_call>call:@{$}<end_function_call>", "<escape>"),
}
DIALECTS = JSON_DIALECTS | PYTHON_DIALECTS | RAW_DIALECTS

_TAG = re.compile(
    rf"<\|(?:open|close)\|>.*?<\|sep\|>|(?:{re.escape(M3)})?<[^<>\n]+>|\[/?[A-Z_]+\]|[}}\])]"
)


def own_tags(write, name, arguments):
    """The spans of the dialect's own tags and closing brackets, and of none inside a value."""
    text = write(name, arguments)
    stand_ins = {key: f"value{number}" for number, key in enumerate(arguments)}
    *between, last = re.split(r"value\d", write(name, stand_ins))
    spans, pos = [], 0
    for number, markup in enumerate(between):
        spans += [(pos + tag.start(), pos + tag.end()) for tag in _TAG.finditer(markup)]
        written = dict(list(arguments.items())[: number + 1])
        growth = len(write(name, stand_ins | written)) - len(write(name, stand_ins))
        pos = sum(len(each) + len("value0") for each in between[: number + 1]) + growth
    pos = len(text) - len(last)
    return spans + [(pos + tag.start(), pos + tag.end()) for tag in _TAG.finditer(last)]


def whole(text, tags, dice):
    return text


def cut(text, tags, dice):
    return text[: dice.randrange(1, len(text))]


def lose_a_tag(text, tags, dice):
    start, end = dice.choice(tags)
    opens_a_value = re.search("<[^/]*arg_value", text[start:end])  # a line break is then its own
    return text[:start] + text[end:].removeprefix("" if opens_a_value else "\n")


def double_a_tag(text, tags, dice):
    start, end = dice.choice(tags)
    return text[:end] + "\n" * text.startswith("\n", end) + text[start:]


def lose_the_closers(text, tags, dice):
    return text[: dice.choice(tags[-3:])[0]]


def raw_line_breaks(text, tags, dice):
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[0], text)


def raw_quotes(text, tags, dice):
    return re.sub(r"\\(.)", lambda escape: escape[1] if escape[1] in "\"'" else escape[0], text)


def damages(dialect):
    common = [whole, cut, lose_a_tag, double_a_tag, lose_the_closers]
    return common if dialect in RAW_DIALECTS else [*common, raw_line_breaks, raw_quotes]
