"""The table of leaked formats. A new format is one row, and all else follows from the rows.

An attempt is: wrappers, perhaps a head that names the tool, a body, closers. What stands after
the head picks the grammar of the body: JSON, tagged parameters or a Python call. Models mix their
formats, so any wrapper goes with any head, and any head with any body.

Markup is written as it appears, with these liberties:

    a space       any white space, or none
    "             either quote, or none
    {name}        the tool's name
    {key}         a parameter's name
    {typed}       perhaps an attribute that says whether the value is text or JSON
    {word}        any one word
    {attributes}  any further attributes of a tag, but no other tag
    {skip}        anything short, on the same line
    [[text]]      that text, or nothing
    DeepSeek's full-width bar: that or a narrow one, once or twice
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from repair import tokens
from repair.dialects import respelling


@dataclass(frozen=True)
class Tags:
    """The markup around one parameter, whose value is raw text."""

    opener: str
    closer: str
    # A second tag, between the key and the value. Models leave it out.
    value_opener: str = ""
    # A `framed` value has a line break at each end, which is the format's. An `xml` one is put
    # in CDATA if it holds markup.
    values: Literal["raw", "framed", "xml"] = "raw"


@dataclass(frozen=True, eq=False)
class Format:
    family: str
    # Markup that announces calls.
    wrappers: tuple[str, ...] = ()
    # Markup that opens one call and names its tool.
    heads: tuple[str, ...] = ()
    # Heads that ordinary text may hold too. They need a wrapper, or a declared tool and their
    # own lines.
    bare_heads: tuple[str, ...] = ()
    parameters: Tags | None = None
    # Markup that ends a call or a run of calls.
    closers: tuple[str, ...] = ()
    # Turns a payload that is not quite JSON into one that the reader takes.
    respell: Callable[[str], str] | None = None

    @property
    def has_loose_head(self) -> bool:
        """Whether a head may take in other text of its line, closers too."""
        return any("{skip}" in head for head in (*self.heads, *self.bare_heads))


_M3 = tokens.MINIMAX_NAMESPACE

FORMATS: tuple[Format, ...] = (
    Format(
        "Hermes",
        wrappers=("<tool_call>", "<tool_calls>"),
        bare_heads=("<name>{name}</name> <arguments>",),
        closers=("</arguments>", "</tool_call>", "</tool_calls>"),
    ),
    Format(
        "Qwen3-Coder, Llama 3.1",
        heads=('<function="{name}">', "<function={name}"),
        bare_heads=("function={name}>", "<parameter={name}>"),
        parameters=Tags("<parameter={key}>", "</parameter>", values="framed"),
        closers=("</function>", "</tool_call>"),
    ),
    Format("Seed", wrappers=("<seed:tool_call>",), closers=("</seed:tool_call>",)),
    Format(
        "GLM",
        parameters=Tags("<arg_key> {key} </arg_key>", "</arg_value>", value_opener="<arg_value>"),
        closers=("</tool_call>",),
    ),
    Format(
        "LongCat",
        wrappers=("<longcat_tool_call>",),
        parameters=Tags(
            "<longcat_arg_key> {key} </longcat_arg_key>",
            "</longcat_arg_value>",
            value_opener="<longcat_arg_value>",
        ),
        closers=("</longcat_tool_call>",),
    ),
    Format(
        "Hy3",  # a checkpoint may add one suffix to every tag, as in <tool_call:opensource>
        wrappers=("<tool_calls:{word}>", "<tool_call:{word}>"),
        heads=("<tool_call[[:{word}]]>{name}<tool_sep[[:{word}]]>",),
        parameters=Tags(
            "<arg_key:{word}> {key} </arg_key:{word}>",
            "</arg_value:{word}>",
            value_opener="<arg_value:{word}>",
        ),
        closers=("</tool_call[[:{word}]]>", "</tool_calls[[:{word}]]>"),
    ),
    Format(
        "K2 Horizon",
        wrappers=("<ifm|tool_calls>", "<ifm|tool_call>"),
        parameters=Tags(
            "<ifm|arg_key> {key} </ifm|arg_key>",
            "</ifm|arg_value>",
            value_opener="[[<ifm|arg_type>{skip}</ifm|arg_type> ]]<ifm|arg_value>",
        ),
        closers=("</ifm|tool_call>", "</ifm|tool_calls>"),
    ),
    Format(
        "Muse",
        wrappers=(
            "<|start|>assistant to={name}<|message|> <atem:function_calls>",
            "<atem:function_calls>",
        ),
        heads=('<atem:invoke name="{name}">',),
        parameters=Tags('<atem:parameter name="{key}">', "</atem:parameter>"),
        closers=("</atem:invoke>", "</atem:function_calls>"),
    ),
    Format(
        "Inkling",
        wrappers=(
            "<|message_model|>{name}<|content_invoke_tool_json|>",
            "<|content_invoke_tool_json|>",
        ),
        closers=("<|end_message|>",),
    ),
    Format(
        "Mistral",
        wrappers=(tokens.MISTRAL_CALLS,),
        bare_heads=(
            "{name}[CALL_ID]{word}" + tokens.MISTRAL_ARGUMENTS,
            "{name}" + tokens.MISTRAL_ARGUMENTS,
        ),
        closers=(tokens.MISTRAL_CALLS_END,),
    ),
    Format("Llama", wrappers=("<|python_tag|>", "<|python_start|>"), closers=("<|python_end|>",)),
    Format(
        "DeepSeek V3",
        wrappers=("<｜tool▁calls▁begin｜>",),
        heads=(
            "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}",
            "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>",
            "<｜tool▁call▁begin｜>{name}",
        ),
        closers=("<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"),
    ),
    Format(
        "DeepSeek V3.2",
        wrappers=("<｜DSML｜ function_calls>", "<｜DSML｜ tool_calls>", "<｜DSML｜ calls>"),
        heads=('<｜DSML｜ invoke name="{name}"[[ /]]>',),
        parameters=Tags('<｜DSML｜ parameter name="{key}"{typed}>', "</｜DSML｜ parameter>"),
        closers=(
            "</｜DSML｜ invoke>",
            "</｜DSML｜ function_calls>",
            "</｜DSML｜ tool_calls>",
            "</｜DSML｜ calls>",
        ),
    ),
    Format(
        "Kimi K2",
        wrappers=("<|tool_calls_section_begin|>",),
        heads=("<|tool_call_begin|> {name} <|tool_call_argument_begin|>",),
        bare_heads=("functions.{name}",),
        closers=("<|tool_call_end|>", "<|tool_calls_section_end|>"),
    ),
    Format(
        "Kimi K3",
        wrappers=("<|open|>tools<|sep|>",),
        # Some gateways drop the tokens between two tags, which leaves `<|open|>toolscall`.
        heads=('<|open|>[[tools]]call tool="{name}"{attributes}<|sep|>',),
        parameters=Tags('<|open|>argument key="{key}"{typed}<|sep|>', "<|close|>argument<|sep|>"),
        closers=(
            "<|close|>call<|sep|>",
            "<|close|>tools[[tools]][[message]]<|sep|>",
            "tools[[tools]]message<|sep|>",
        ),
    ),
    Format(
        "MiniMax M2",
        wrappers=("<minimax:tool_call>",),
        heads=('<invoke name="{name}">',),
        parameters=Tags('<parameter name="{key}"{typed}>', "</parameter>"),
        closers=("</invoke>", "</minimax:tool_call>", "</function_calls>"),
    ),
    Format(
        "MiniMax M3",
        wrappers=(_M3 + "<tool_call>",),
        heads=(_M3 + '<invoke name="{name}">',),
        closers=(_M3 + "</invoke>", _M3 + "</tool_call>"),
    ),
    Format(
        "MiniCPM",
        heads=('<function name="{name}">', '<tool_call name="{name}">'),
        bare_heads=('<tool name="{name}">',),
        parameters=Tags('<param name="{key}">', "</param>", values="xml"),
        closers=("</function>", "</tool>", "</tool_call>"),
    ),
    Format(
        "Harmony",
        heads=(
            "<|channel|>{word} to={name}{skip}<|message|>",
            "<|start|>assistant to={name}{skip}<|message|>",
        ),
        bare_heads=(
            "commentary to={name}{skip}<|message|>",
            "commentary to={name} json",
            "commentary to={name}",
            "to={name}{skip}<|message|>",
            "to={name} json",
            "to={name}",
        ),
        closers=("<|call|>",),
    ),
    Format(
        "Gemma 4",
        wrappers=("<|tool_call>",),
        bare_heads=("call:{name}",),
        closers=(tokens.GEMMA_CALL_END,),
        respell=respelling.backtick_strings,
    ),
    Format(
        "FunctionGemma",
        wrappers=("<start_function_call>",),
        closers=(tokens.FUNCTION_GEMMA_CALL_END,),
    ),
    Format(
        "Granite",
        wrappers=("<|tool_call|>", "<function_call>"),
        closers=("<|/tool_call|>", "</function_call>"),
    ),
    Format("OLMo 3", wrappers=("<function_calls>",), closers=("</function_calls>",)),
    Format("Phi-4-mini", wrappers=("functools[",)),
    Format("LFM2", wrappers=("<|tool_call_start|>",), closers=("<|tool_call_end|>",)),
    Format("InternLM2", wrappers=("<|action_start|> <|plugin|>",), closers=("<|action_end|>",)),
    Format("LM Studio", wrappers=("[TOOL_REQUEST]",), closers=(tokens.LM_STUDIO_CALL_END,)),
    Format(
        "Arrows and flags",
        wrappers=("[TOOL_CALL]",),
        closers=("[/TOOL_CALL]",),
        respell=respelling.arrows_and_flags,
    ),
    Format(
        "Narrated",
        bare_heads=("[Calling tool: {name} with arguments:", "[Calling tool: {name}"),
    ),
)
