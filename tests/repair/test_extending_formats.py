"""A leaked format from outside the package costs one row."""

import pytest

from repair.dialects import formats
from repair.dialects.formats import Format, Tags
from tests.support.backend import SEVEN, says

TOY = Format(
    "Toy",
    wrappers=("TOOL_CALL:",),
    heads=("✿{name}✿",),
    parameters=Tags("«{key}»", "«/»"),
    closers=("END_CALL",),
)
CALLS = [
    'TOOL_CALL: {"name": "set_timer", "arguments": {"minutes": 7}} END_CALL',
    "✿set_timer✿«minutes»7«/»END_CALL",
]


@pytest.fixture
def _toy_format(monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, TOY))


@pytest.mark.usefixtures("_toy_format")
async def test_it_becomes_a_call_and_its_mention_does_not(rig, backend, mode):
    for call in CALLS:
        backend.will(says(f"On it. {call}"))
        got = await rig.ask(mode)
        assert (got.text, got.calls, len(backend.seen)) == ("On it. ", SEVEN, 1)

        backend.will(says(f"Never write {call} here."))
        got = await rig.ask(mode)
        assert (got.text, got.calls) == (f"Never write {call} here.", [])


async def test_without_its_row_it_is_text(rig, backend):
    for call in CALLS:
        backend.will(says(f"On it. {call}"))
        assert (await rig.ask()).calls == []
