"""The control tokens and tags that several parts of the library need to know.

The markup of one leaked format is in that format's row of `repair.dialects.formats`. Some tokens,
such as `<tool_call>`, are spelled in both places, and a module may spell a token that only it looks
for.

Plain strings are the tokens themselves. Names that end in `_PATTERN` are regular expressions
without groups, to be put inside others.
"""

import re


def any_of(*tokens: str) -> str:
    """A pattern for any one of `tokens`."""
    return f"(?:{'|'.join(map(re.escape, tokens))})"


# Gemma puts raw text between two of these instead of quotes.
GEMMA_QUOTE = '<|"|>'
STRING_DELIMITERS = (GEMMA_QUOTE, "<escape>")
# MiniMax writes this before each tag of a call.
MINIMAX_NAMESPACE = "]<]minimax[>["

MISTRAL_CALLS = "[TOOL_CALLS]"
MISTRAL_ARGUMENTS = "[ARGS]"
# Plain words that Harmony writes between its tokens.
HARMONY_WORDS = ("commentary", "analysis", "final", "json")

# Tokens that end a call or a turn. They are listed one by one, since most of them look neither like
# `<|name|>` nor like `</name>`.
GEMMA_CALL_END = "<tool_call|>"
FUNCTION_GEMMA_CALL_END = "<end_function_call>"
MISTRAL_CALLS_END = "[/TOOL_CALLS]"
LM_STUDIO_CALL_END = "[END_TOOL_REQUEST]"
TURN_ENDS = ("</s>", "<eos>", "<end_of_turn>", "<turn|>")
_ENDS = (GEMMA_CALL_END, FUNCTION_GEMMA_CALL_END, MISTRAL_CALLS_END, LM_STUDIO_CALL_END, *TURN_ENDS)

# A tag counts as a thought's if its name holds the word think, thought or reasoning. That also
# covers models which we have not seen.
_PART = r"[\w:|｜▁]"
_THOUGHT = rf"{_PART}{{0,24}}?(?<![a-zA-Z])(?i:think|thought|reasoning){_PART}{{0,24}}+"
_SAYS_END = rf"(?={_PART}{{0,48}}?(?<![a-zA-Z])(?i:end|close)(?![a-zA-Z]))"
THOUGHT_END_PATTERN = "(?:{})".format(
    "|".join(
        [
            rf"<[|｜]?/{_THOUGHT}>",  # </think>, </mm:think>, </think:opensource>
            rf"<{_SAYS_END}{_THOUGHT}>",  # <|end_of_thought|>, <|END_THINKING|>
            rf"<\|close\|>{_THOUGHT}(?:<\|sep\|>)?",
            rf"\[(?:/|END_){_THOUGHT}\]",  # [/THINK]
            rf"◁/{_THOUGHT}▷",
            r"<channel\|>|<\|inner_suffix\|>",  # Gemma 4 and Apertus, which name no thought
        ]
    )
)
# The tag that opens a thought. It also matches some closing tags, such as `<|end_of_thought|>`, so
# THOUGHT_END_PATTERN must be tried first.
THOUGHT_PATTERN = (
    rf"(?:<(?![|｜]?no){_THOUGHT}>|<\|open\|>{_THOUGHT}<\|sep\|>"
    rf"|\[(?:THINK|THOUGHT|REASONING)[A-Z]{{0,3}}\]|◁{_THOUGHT}▷|<\|inner_prefix\|>)"
)
# Muse, Inkling and gpt-oss end a thought as they end any message, and go on with the next.
MESSAGE_END_PATTERN = r"<\|(?:eom|end|end_message)\|>"
# After these, even a call without markup may follow on the same line.
USUAL_THOUGHT_ENDS = ("</think>", "</thinking>", "</seed:think>", "[/THINK]", "<channel|>")
# Harmony, Gemma 4, Muse and Inkling write a thought as a message, in the same markup as a call.
# This maps the opener of each such message to its closer.
CHANNELS = {
    "<|channel|>analysis<|message|>": "<|end|>",
    "<|channel|>commentary<|message|>": "<|end|>",
    "<|channel>thought": "<channel|>",
    "<|start|>assistant to=self<|message|>": "<|eom|>",
    "to=self<|message|>": "<|eom|>",
    "<|content_thinking|>": "<|end_message|>",
}
# Kimi K3 puts what it says to the user between these, before any calls. It is not a thought.
PREAMBLES = {"<|open|>response<|sep|>": "<|close|>response<|sep|>"}
# The tags that frame the parts of a Kimi K3 turn. Each is two tokens with a word between them.
FRAME_PATTERN = r"<\|(?:open|close)\|>(?:response|message)<\|sep\|>"
# This ends each of Kimi K3's tags, and may be all that is left of one.
KIMI_TAG_END = "<|sep|>"
# gpt-oss's answer to the user begins here. A call that is written in it is only shown.
HARMONY_ANSWER = "<|channel|>final"
HARMONY_END = "<|end|>"
# Tags around a tool's result.
RESULTS = {
    "<tool_response>": "</tool_response>",
    "<tool_result>": "</tool_result>",
    "<tool_output>": "</tool_output>",
    "<function_results>": "</function_results>",
    "<function_response>": "</function_response>",
    "<observation>": "</observation>",
    "<|tool_response>": "<tool_response|>",
    "<｜tool▁output▁begin｜>": "<｜tool▁output▁end｜>",
    "[TOOL_RESULTS]": "[/TOOL_RESULTS]",
    "[TOOL_RESULT]": "[END_TOOL_RESULT]",
}
# The beginning of a result of any kind: <tool_response>, <|observation|>, <|im_start|>tool
RESULT_PATTERN = (
    r"(?:<[|｜]{0,2}(?:\w{1,16}[:|｜]{1,2})?"
    r"(?i:(?:tool|function)[_▁](?:call_)?(?:response|result|output)|observation|result)s?"
    r"(?![a-zA-Z_])|\[TOOL_RESULTS?\]"
    r"|<\|(?:im_start|start_header_id)\|>(?:tool|ipython)\b|<\|start\|>functions\.)"
)
_ELEMENTS = ("pre", "code", "samp", "kbd", "blockquote", "q", "table", "textarea", "script")
_IMPROVISED = ("example", "examples", "quote")
# What opens a quotation, and what closes it.
QUOTATIONS = {
    **{f"<{name}{after}": f"</{name}>" for name in (*_ELEMENTS, *_IMPROVISED) for after in "> "},
    **{f"{opener[:-1]} ": closer for opener, closer in RESULTS.items() if "_" in opener},
    **RESULTS,
    "<!--": "-->",
    "<![CDATA[": "]]>",
    '"""': '"""',
}

# `<|im_end|>` and its like, whatever the model.
SPECIAL_MARKS = ("<|", "<｜")
SPECIAL_PATTERN = r"<[|｜][^<>\s]{1,40}>"
CLOSING_TAG_PATTERN = r"</[\w:|｜▁]{1,40}>"
# Any token that may be left before or after a name or a payload.
CONTROL_PATTERN = (
    f"(?:{SPECIAL_PATTERN}|{CLOSING_TAG_PATTERN}"
    f"|{any_of('<tool_call>', MISTRAL_CALLS, MISTRAL_ARGUMENTS, *_ENDS)})"
)
# A token that strayed into the text, with the word that a template writes after it.
STRAY_PATTERN = (
    rf"(?:{FRAME_PATTERN}|{SPECIAL_PATTERN}(?:(?:assistant|final ?|json)(?=[\n<]|\Z))?"
    rf"|{any_of(*TURN_ENDS)})"
)
# The beginning of a closing tag or a control token. JSON that reaches one has ended there.
END_PATTERN = r"(?:<[/|｜]|<\w+\|>|<end_|\[END_|\[/)"

# What a format may put before a tag's name: <atem:invoke, <ifm|arg_key, <longcat_arg_key, and DSML.
_NAMESPACE = r"(?:[\w|｜]{0,16}?[:_|｜] ?)?"
# The beginning of a tag that opens a parameter.
PARAMETER_OPENER_PATTERN = rf"<{_NAMESPACE}(?:arg_key[:>]|param(?:eter)?[ =])"
# A parameter's opening or closing tag, or what is left of one.
PARAMETER_TAG_PATTERN = r"</?(?:arg_key|arg_value|parameter)(?: name)?=?>?"
# The beginning of any tag of a call in a tagged dialect.
CALL_TAG_PATTERN = (
    rf"(?:</?{_NAMESPACE}(?:param|invoke|function|tool_call|arg_key|arg_value)"
    r"|<\|(?:open|close)\|>)"
)
