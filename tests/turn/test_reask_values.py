"""A re-ask invents no value, and no call runs twice or without the one that it counted on."""

import json

import pytest

from tests.support.backend import calls, says
from tests.support.suite import tool

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def taking(name, *optional, **properties):
    required = [key for key in properties if key not in optional]
    return tool(name, {"type": "object", "properties": properties, "required": required})


TOOLS = [
    taking("close", number=WHOLE),
    taking("mail", to=TEXT | {"pattern": "@"}, body=TEXT),
    taking("read", path=TEXT),
    taking("write", path=TEXT, content=TEXT),
    taking("bash", "timeout", command=TEXT, timeout=WHOLE),
    taking("pay", "memo", to=TEXT, amount=WHOLE, memo=TEXT),
    taking("label", labels={"type": "array", "items": TEXT}),
    taking("rate", level={"enum": ["low", "high"]}),
]
PROMPT = "In /srv/shop, ticket #1,204 is about src/a.py. Zoë (zoe@shop.test) wants twelve."
ASKED = [{"role": "user", "content": PROMPT}]


def reply(*made):
    return {
        "calls": [{"name": name, "arguments": json.dumps(values)} for name, values in made],
        "finish": "tool_calls",
    }


INVENTED = [
    ("close", {}, {"number": 12345}),
    ("close", {}, {"number": 120}),
    ("close", {"number": "the slow search"}, {"number": 12345}),
    ("mail", {"body": "Hi."}, {"to": "manager@example.com", "body": "Hi."}),
    ("mail", {"to": "manager", "body": "Hi."}, {"to": "manager@shop.test", "body": "Hi."}),
    ("read", {}, {"path": "your_file_here"}),
    ("read", {}, {"path": "src/b.py"}),
    ("write", {"path": "a"}, {"path": "a", "content": "<your content here>"}),
    ("write", {"path": "a"}, {"path": "a", "content": "..."}),
    ("label", {}, {"labels": ["shop", "urgent"]}),
]


@pytest.mark.parametrize(("name", "first", "again"), INVENTED)
async def test_a_value_that_nobody_gave_leads_to_the_user(rig, backend, name, first, again):
    backend.will(reply((name, first)), reply((name, again)), says("I lack that value."))
    got = await rig.ask(tools=TOOLS, history=ASKED)
    assert (got.all_calls, got.text.endswith("I lack that value.")) == ([], True)
    assert ["Ask the user" in seen.body.decode() for seen in backend.seen] == [False, False, True]


async def test_if_it_is_made_up_again_the_coaching_says_to_ask(rig, backend, mode):
    backend.will(reply(("close", {})), reply(("close", {"number": 12345})))
    got = await rig.ask(mode, TOOLS, history=ASKED)
    assert (got.calls, "Ask the user" in got.text) == ([], True)


@pytest.mark.parametrize(
    ("name", "first", "again"),
    [
        ("close", {}, {"number": 1204}),
        ("close", {}, {"number": 12}),
        ("close", {"issue": "98765"}, {"number": 98765}),
        ("mail", {"body": "Hi."}, {"to": "Zoe@shop.test", "body": "Hi."}),
        ("mail", {"to": "a@b"}, {"to": "a@b", "body": "Done"}),
        ("read", {}, {"path": "/srv/shop/src/a.py"}),
        ("read", {}, {"path": "."}),
        ("write", {"path": "a"}, {"path": "a", "content": "<br>"}),
        ("bash", {}, {"command": "uptime", "timeout": 99}),
        ("pay", {"amount": 5}, {"to": "zoë", "amount": 5}),
        ("pay", {"to": "bob", "amount": "fifty"}, {"to": "bob", "amount": 50}),
        ("rate", {}, {"level": "high"}),
    ],
)
async def test_one_that_was_given_or_is_the_models_own_runs(rig, backend, name, first, again):
    backend.will(reply((name, first)), reply((name, again)))
    assert (await rig.ask(tools=TOOLS, history=ASKED)).calls == [(name, again)]


async def test_so_does_one_that_may_stand_where_we_cannot_read(rig, backend):
    made = [("close", {"number": 555})]
    backend.will(reply(("close", {})), reply(*made))
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    assert (await rig.ask(tools=TOOLS, history=image)).calls == made
    backend.will(reply(("close", {})), reply(*made))
    assert (await rig.ask(("responses", False), TOOLS, previous_response_id="r")).calls == made


ANN = ("pay", {"to": "ann", "amount": 50, "memo": "Rent"})
ANN_AGAIN = ("pay", {"to": "ann", "amount": 50, "memo": "For the flat"})
BAD_BOB, BOB = ("pay", {"to": "bob", "amount": "twenty"}), ("pay", {"to": "bob", "amount": 20})
NO_BACKUP, BACKUP = ("write", {"path": "a.bak"}), ("write", {"path": "a.bak", "content": "1"})
DELETE, READ = ("bash", {"command": "rm src/a.py", "timeout": 9}), ("read", {"path": "src/a.py"})
COPY = ("bash", {"command": "cp src/a.py a.bak", "timeout": 9})


@pytest.mark.parametrize(
    ("answers", "delivered", "is_coached"),
    [
        ([[ANN, BAD_BOB], [BOB]], [ANN, BOB], False),
        ([[ANN, BAD_BOB], [ANN_AGAIN, BOB]], [ANN_AGAIN, BOB], False),
        ([[ANN, BAD_BOB], [ANN_AGAIN]], [ANN_AGAIN], True),
        ([[ANN, BAD_BOB], [ANN], [BOB]], [ANN, BOB], False),
        ([[ANN, BAD_BOB], [ANN]], [ANN], True),
        ([[NO_BACKUP, DELETE], [BACKUP]], [BACKUP, DELETE], False),
        ([[NO_BACKUP, DELETE], [READ]], [READ], False),
        ([[NO_BACKUP, DELETE], [COPY]], [COPY], True),
        ([[("backup", {"path": "src/a.py"}), DELETE], [READ]], [READ], False),
    ],
)
async def test_siblings(rig, backend, answers, delivered, is_coached):
    backend.will(*(reply(*each) for each in answers))
    got = await rig.ask(tools=TOOLS, history=ASKED)
    assert (got.calls, "[toolmend]" in got.text) == (delivered, is_coached)


async def test_a_change_of_plan_is_reported(rig, backend):
    backend.will(reply(NO_BACKUP, DELETE), reply(READ))
    report = (await rig.ask(tools=TOOLS, history=ASKED)).raw.toolmend
    assert "changed-plan" in [hint["rule"] for hint in report["hints"]]


@pytest.mark.parametrize(
    ("again", "last_role", "delivered"),
    [
        ([ANN], "tool", []),
        ([ANN, BOB], "tool", [BOB]),
        ([BOB], "tool", [BOB]),
        ([ANN], "user", [ANN]),
    ],
)
async def test_after_nothing_said_the_last_call_does_not_run_again(
    rig, backend, again, last_role, delivered
):
    paid = {"id": "a", "function": {"name": "pay", "arguments": json.dumps(ANN[1])}}
    history = [*ASKED, {"role": "assistant", "tool_calls": [paid]}]
    history.append({"role": "tool", "tool_call_id": "a", "content": "Paid."})
    history += [{"role": "user", "content": "Once more."}] * (last_role == "user")
    backend.will(says("", reasoning="It is paid, so there is no more to do."), reply(*again))
    assert (await rig.ask(tools=TOOLS, history=history)).all_calls == delivered


@pytest.mark.parametrize(
    ("refused", "outcome"),
    [
        ('{"label": "tea"}', "reasked"),
        ('{"label": "eggs"}', "refused"),
        ('{"label": "tea", "seconds": 90}', "refused"),
        ("{}", "refused"),
    ],
)
async def test_a_refused_call_may_go_only_if_it_is_a_stub_of_another(
    rig, backend, refused, outcome
):
    tea = '{"minutes": 7, "label": "tea"}'
    backend.will(calls(tea, refused), calls(tea))
    got = await rig.ask()
    assert (got.calls, got.raw.toolmend["outcome"]) == ([("set_timer", json.loads(tea))], outcome)
