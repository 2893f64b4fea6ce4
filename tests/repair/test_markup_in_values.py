"""Markup that a parser left in a value or a key, beside the valid calls that look like that."""

import json

import pytest

from repair import Clean, Posture, Repaired, Toolset, Unrepairable

TEXT = {"type": "string"}
REFUSED = "refused"


def result(name, arguments, schema=None, **options):
    """The arguments that are delivered, for a tool that declares each of them as a string."""
    schema = schema or {"properties": dict.fromkeys(arguments, TEXT)}
    tools = Toolset([{"name": name, "parameters": schema}])
    outcome = tools.repair(name, json.dumps(arguments), **options)
    if isinstance(outcome, Unrepairable):
        return REFUSED
    (call,) = outcome.calls
    assert isinstance(tools.repair(name, call.arguments, **options), Clean)
    return json.loads(call.arguments)


@pytest.mark.parametrize(
    ("name", "key", "is_data"),
    [
        ("replace", "new_string", True),
        ("apply", "oldText", True),
        ("write_file", "content", True),
        ("grep", "pattern", True),
        ("search_code", "query", True),
        ("web_search", "query", False),
        ("glob", "pattern", False),
        ("post_message", "content", False),
        ("move_file", "new_path", False),
    ],
)
def test_a_closer_is_data_only_in_a_files_text_or_a_search_pattern(name, key, is_data):
    sent = {key: "item</arg_value>"}
    assert result(name, sent) == (sent if is_data else {key: "item"})


def test_an_edit_keeps_its_closer_when_another_argument_needs_repair():
    edits = {"type": "array", "items": {"properties": {"new": TEXT}}}
    schema = {"properties": {"edits": edits, "count": {"type": "integer"}}}
    sent = {"edits": [{"new": "a</arg_value>"}], "count": "1"}
    assert result("edit", sent, schema) == sent | {"count": 1}


@pytest.mark.parametrize(
    ("sent", "want"),
    [
        ("ls\n</parameter", "ls"),
        ("\nls\n</parameter>\n</function", "ls"),
        ("<arg_value>ls", "ls"),
        ("<|ls<|", "ls"),
        ('<|"|ls -l<|"|', "ls -l"),
        ('<|\\"|>ls<|\\"|>', "ls"),
        ('ls<|"|>}<tool_call|>', "ls"),
        ("<escape>ls<escape>", "ls"),
        ('<|"|"ls<|', REFUSED),
        ("ls</p", REFUSED),
        ("lsargument<|sep|>", REFUSED),
        ("cd a\nls\n</parameter>", REFUSED),
        ('ls<|"|>,description:<|"|>List', REFUSED),
        ("ls</arg_value><arg_key>", REFUSED),
    ],
)
def test_residue_at_the_edge_of_a_command(sent, want):
    assert result("bash", {"command": sent}) == (want if want is REFUSED else {"command": want})


@pytest.mark.parametrize(
    "value",
    [
        "grep </parameter",
        "view model <|",
        "<|> empty",
        "<|im_start|>user",
        "ihello<escape>",
        "<tool>saw</tool>",
        "echo a</p>",
        "wc -l </a",
        "a[0]",
        "a[E",
        "1<",
    ],
)
def test_text_that_only_resembles_residue_is_kept(value):
    assert result("bash", {"command": value}) == {"command": value}


def test_half_a_closer_in_a_files_text_is_refused_unless_the_conversation_holds_it():
    sent = {"path": "a.xml", "content": "1</parameter"}
    assert result("write", sent) == REFUSED
    assert result("write", sent, seen=["It ends in </parameter"]) == sent
    assert result("grep", {"pattern": "1</parameter"}) == {"pattern": "1</parameter"}
    assert result("edit", {"old": "1</p"}) == {"old": "1</p"}


def test_two_values_that_end_in_an_xml_closer_may_be_an_edit():
    sent = {"was": "1</parameter>", "now": "2</parameter>"}
    assert result("change", sent) == REFUSED
    assert result("change", sent, seen=["<parameter>1</parameter>"]) == sent


def test_residue_is_found_behind_the_escapes_of_other_encoders():
    tools = Toolset([{"name": "ls", "parameters": {"properties": {"dir": TEXT}}}])
    for residue in (r"\u003c/invoke\u003e", r"<\/function", r"<\uff5ctool", "[END_TOOL"):
        assert isinstance(tools.repair("ls", f'{{"dir": "a{residue}"}}'), Repaired), residue


@pytest.mark.parametrize("key", ["two\nlines", 'old<|"|>,timeout', "old<|", "old</param"])
def test_a_key_that_is_no_name_is_refused_unless_it_is_a_maps(key):
    declared = {"properties": {"command": TEXT}}
    sent = {"command": "rm -r /srv/", key: "20"}
    assert result("bash", sent, declared) == REFUSED
    assert result("bash", sent, declared, posture=Posture(unknown_keys="drop")) == REFUSED
    assert result("bash", {"job": sent}, {"properties": {"job": declared}}) == REFUSED
    assert result("bash", sent, declared | {"additionalProperties": TEXT}) == sent
    assert result("bash", sent, {"type": "object"}) == sent


@pytest.mark.parametrize("key", ["two words", "a<b", "x|y", "名前"])
def test_an_unusual_name_passes_an_open_schema(key):
    sent = {"command": "ls", key: "1"}
    assert result("bash", sent, {"properties": {"command": TEXT}}) == sent
