"""The control tokens that models and their templates write. Each is spelled here and nowhere else.

Plain strings are the tokens themselves. Names that end in `_PATTERN` are regular expressions
without groups, to be put inside others. The markup of one leaked format is in that format's row.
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

# Tokens that end a call or a turn, and have neither of the two common shapes below.
GEMMA_CALL_END = "<tool_call|>"
FUNCTION_GEMMA_CALL_END = "<end_function_call>"
MISTRAL_CALLS_END = "[/TOOL_CALLS]"
LM_STUDIO_CALL_END = "[END_TOOL_REQUEST]"
TURN_ENDS = ("</s>", "<eos>", "<end_of_turn>", "<turn|>")
_ENDS = (GEMMA_CALL_END, FUNCTION_GEMMA_CALL_END, MISTRAL_CALLS_END, LM_STUDIO_CALL_END, *TURN_ENDS)

# Tags around reasoning, and the closer of each: most models, prompted ones, Seed, Mistral.
THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
}
# Reasoning in the same markup as the call after it: Harmony, Gemma 4.
CHANNELS = {
    "<|channel|>analysis<|message|>": "<|end|>",
    "<|channel|>commentary<|message|>": "<|end|>",
    "<|channel>thought": "<channel|>",
}
# What ends reasoning even without its opener, which a template may have put in the prompt.
THOUGHT_ENDS = (*THOUGHTS.values(), "<channel|>")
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
    rf"(?:{SPECIAL_PATTERN}(?:(?:assistant|final ?|json)(?=[\n<]|\Z))?|{any_of(*TURN_ENDS)})"
)
# The beginning of a token after which no more of a payload comes.
END_PATTERN = r"(?:<[/|｜]|<\w+\|>|<end_|\[END_|\[/)"

# The beginning of a tag that opens a parameter.
PARAMETER_OPENER_PATTERN = r"(?:<arg_key>|<parameter[ =])"
# A parameter's opening or closing tag, or what is left of one.
PARAMETER_TAG_PATTERN = r"</?(?:arg_key|arg_value|parameter)(?: name)?=?>?"
# What closes a value, or a call right after its last value. The first is also ordinary XML.
XML_CLOSER = "</parameter>"
VALUE_CLOSER_PATTERN = any_of(XML_CLOSER, "</arg_value>", "</tool_call>")
# The beginning of any tag of a call in a tagged dialect.
CALL_TAG_PATTERN = r"</?(?:parameter|invoke|function|tool_call|arg_key|arg_value)"
