"""A rule from outside the package costs one definition."""

from unittest import mock

import pytest

from docs.tables import PAGE, filled
from repair.registry import RULES, Example
from repair.rules.types import READINGS
from repair.site import NO
from tests.support.backend import SEVEN, calls


@pytest.fixture(autouse=True)
def _toy_rule():
    with mock.patch.dict(RULES):

        @READINGS.rule("number-word", "read a number word", Example('t {"count": "seven"}'))
        def number_word(value, site):
            """The word names one number."""
            return 7 if value == "seven" else NO

        yield
    READINGS.rules.remove(number_word)


async def test_it_repairs_and_is_counted(rig, backend, mode):
    backend.will(calls('{"minutes": "seven"}'))
    assert (await rig.ask(mode)).calls == SEVEN
    assert len(backend.seen) == 1
    assert 'rule="number-word"' in await rig.get("metrics")


async def test_a_profile_can_disable_it(start, backend, chat_mode):
    rig = await start("defaults: {disable: [number-word], retries: 0, on_failure: message}")
    backend.will(calls('{"minutes": "seven"}'))
    got = await rig.ask(chat_mode)
    assert got.calls == []
    assert '"minutes" must be an integer' in got.text


def test_it_gets_a_row_in_the_docs():
    (row,) = [line for line in filled(PAGE.read_text("utf-8")).split("\n") if "number-word" in line]
    assert row.endswith("| The word names one number. |")
