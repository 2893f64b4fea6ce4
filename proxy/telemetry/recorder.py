"""Turning finished turns and requests into log lines, metrics and rows for the store."""

import asyncio
import dataclasses
import json
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from proxy.model import rules
from proxy.model.calls import AllowedTools
from proxy.model.profile import Profile
from proxy.model.settings import Settings
from proxy.model.verdict import Settled, Stall
from proxy.telemetry import account, explain
from proxy.telemetry.account import FirstCall, Route, Turn, label, tool_label
from proxy.telemetry.batch import Addition, Batch, StallCounts, StoredRequest, TurnCounts
from proxy.telemetry.capturing import capture_of
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.requests import CLIENT_LEFT, REJECTED_KEY, RequestRecord, current_request
from proxy.telemetry.store import Store
from repair.internal import Rule

T = TypeVar("T")
log = logging.getLogger("toolmend")
MAX_REMEMBERED = 1000
_MAX_REMEMBERED_CHARS = 2000  # of the names in one request, which a client can make very long
_FLUSH_SECONDS = 0.5


class Telemetry:
    """All methods are called on the event loop. Only the store is written on another thread.

    Requests that went well are not stored, since that would slow every one of them. The latest
    requests of any kind stay in `remembered`, so that they can still be found by their id.
    """

    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.open_requests: set[RequestRecord] = set()
        self.remembered = deque[RequestRecord](maxlen=MAX_REMEMBERED)
        self.wants_remedies = settings.store is not None  # only the store keeps them
        self._capture, self._logs_access = settings.capture, settings.access_log
        self._store = Store(settings.store, settings.retention_days) if settings.store else None
        self._batch = Batch()
        self._plain_turns = Counter[tuple[int, tuple[str, str, str], bool, tuple[str, ...]]]()
        self._undecided: dict[RequestRecord, Turn] = {}
        self._flushing = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "toolmend-store")

    def record(
        self, route: tuple[str, str, str], allowed: AllowedTools, profile: Profile, settled: Settled
    ) -> None:
        """Log and count the current request's turn. `route` is its model, client and server."""
        for stall in settled.stalls:
            self.stalled(route[0], profile, stall)
        record = current_request.get()
        if settled.first:  # there is no verdict on an error of the backend's
            record.outcome = "observed" if profile.observe else settled.outcome
        record.reasks, record.minute = len(settled.reasks), _minute()
        if not settled.steps:
            if tools := account.clean_tools(allowed, settled):
                self._plain_turns[record.minute, route, profile.observe, tools] += 1
            return
        turn = Turn(Route(*route), allowed, profile, settled)
        if turn.reask_results[-1:] == ["failed"] and not record.ended:
            # The re-ask got no answer, perhaps because the client left. Only the request's end
            # shows whether anybody received the last resort.
            self._undecided[record] = turn
            return
        self._count(record, turn)
        if record.ended:  # an observed stream may be judged after its client has gone
            self._batch.requests.append(_stored(record))

    def remedied(self, model: str, allowed: AllowedTools, settled: Settled) -> None:
        """Count the result of `remedies_for`, after `record` has been called for the same turn."""
        minute, model, counts = current_request.get().minute, label(model), self._batch.counts
        remedies = account.as_text(settled.remedies)
        for sign, count in account.signs_in(settled).items():
            counts[Addition("evidence", minute, model, (sign, remedies))] += count
        aliases = dict(settled.remedies).get("aliases", ())
        for judged in (each for verdict in settled.first for each in verdict.judged):
            tool = tool_label(judged.tool, allowed)
            for key, likely in judged.outcome.strays:
                if key in aliases:  # any other unknown key may be the user's data
                    counts[Addition("strays", minute, model, (tool, key, label(likely)))] += 1
        if settled.is_let_through:
            counts[Addition("turns", minute, model, (), account.LET_THROUGH_INSTEAD)] += 1

    def finished(self, record: RequestRecord) -> None:
        """Log and count a request that has ended, in whatever way."""
        record.end()
        if self._undecided and (turn := self._undecided.pop(record, None)):
            self._count(record, dataclasses.replace(turn, is_abandoned=record.left_a_reask))
        self.metrics.request(record)
        if self._logs_access:
            explain.access(record)
        if record.error:
            explain.failure(record)
            if not record.is_from_the_dashboard:
                name = f"{record.status} {record.error}"
                self._batch.add_event(_minute(), label(record.model), "error", name)
        if record.outcome == "relayed":
            self._batch.add_event(_minute(), label(record.model), "relayed", "")
        self._keep(record)

    def _keep(self, record: RequestRecord) -> None:
        """Keep the request where a search for its id will find it."""
        if record.error == REJECTED_KEY:
            self._batch.rejected.append(_stored(record))
            return
        went_wrong = record.steps or record.reasks or record.error or record.status == CLIENT_LEFT
        if went_wrong and not record.is_from_the_dashboard:
            self._batch.requests.append(_stored(record))
        if len(record.model) + len(record.path) + len(record.response_id) < _MAX_REMEMBERED_CHARS:
            self.remembered.append(record)

    def stalled(self, model: str, profile: Profile, stall: Stall) -> None:
        model, rule, observed = label(model), stall.rule, profile.observe
        counts = StallCounts(
            1, observed, stall.is_saved, stall.was_stopped, account.bounded(stall.spared_tokens)
        )
        self._batch.counts[Addition("stalls", _minute(), model, (rule.id,), counts)] += 1
        outcome = "observed" if observed else "saved" if stall.is_saved else "seen"
        self.metrics.stall(model, rule.id, outcome)
        explain.stall(model, outcome, stall)

    def mended(self, model: str, profile: Profile, mends: Sequence[Rule]) -> None:
        """Log and count the changes that were made to a request so that the server accepts it."""
        model = label(model)
        for rule in mends:
            self.metrics.rule(model, "", rule.id, "repaired")
        for id in {rule.id for rule in mends}:
            self._batch.add_event(_minute(), model, "request", id)
        explain.mends(model, mends, profile)

    def count_plain_turns(self) -> None:
        """Count the turns without a fault. `record` only tallies those, which is much cheaper."""
        for (minute, route, observed, tools), times in self._plain_turns.items():
            model = label(route[0])
            self._count_turn(minute, Route(*route), "clean", account.DIRECT, times)
            for tool in map(label, tools):
                call = Addition("calls", minute, model, (tool, "", "clean"), (1, observed))
                self._batch.counts[call] += times
                self.metrics.call(model, tool, "clean", times)
        self._plain_turns.clear()

    def _count(self, record: RequestRecord, turn: Turn) -> None:
        calls = turn.first_calls()
        self._count_turn(record.minute, turn.route, turn.settled.outcome, turn.counts(calls))
        for call in calls:
            self._count_call(record.minute, turn, call)
        self._count_changes(record.minute, turn)
        explain.turn(record, turn)
        if self._capture:
            captures = (capture_of(call, turn, record) for call in calls if call.outcome != "clean")
            self._batch.captures.extend(filter(None, captures))

    def _count_turn(
        self, minute: int, route: Route, outcome: str, counts: TurnCounts, times: int = 1
    ) -> None:
        model = label(route.model)
        if any(counts):
            self._batch.counts[Addition("turns", minute, model, (), counts)] += times
        if counts.turns:
            self._batch.add_event(minute, model, "client", route.client, times)
            self._batch.add_event(minute, model, "server", route.server, times)
            self.metrics.turn(model, outcome, times)
        if counts.reasks:
            self.metrics.reasks(model, counts.reasks, counts.reask_tokens)

    def _count_call(self, minute: int, turn: Turn, call: FirstCall) -> None:
        model, key = turn.model, (call.tool, "+".join(call.rules), call.outcome)
        self._batch.counts[Addition("calls", minute, model, key, (1, turn.profile.observe))] += 1
        self.metrics.call(model, call.tool, call.outcome)
        for rule in call.rules:
            self.metrics.rule(model, call.tool, rule, call.outcome)

    def _count_changes(self, minute: int, turn: Turn) -> None:
        """Count what was done to the first reply as a whole, and the last resort."""
        model, changes = turn.model, set()
        for step in turn.steps:
            if step.rule and not step.attempt and step.about in ("reply", "delivery"):
                outcome = turn.settled.outcome if step.about == "delivery" else step.outcome
                self.metrics.rule(model, "", step.rule.id, outcome)
                changes.add(step.rule.id)
        if not turn.profile.observe:
            for rule in changes - {rules.ERROR_CALL.id}:  # that one is listed as the last resort
                self._batch.add_event(minute, model, "reply", rule)
        if ending := turn.ending:
            self._batch.add_event(minute, model, "last-resort", ending)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        """Write the batch to the store. If that fails, the batch is kept for the next flush."""
        async with self._flushing:
            self.count_plain_turns()
            store, batch, self._batch = self._store, self._batch, Batch()
            if store and batch and not await self._on_thread(lambda: store.write(batch)):
                self._batch, dropped = batch.followed_by(self._batch)
                self._count_dropped(dropped)

    def _count_dropped(self, turns: int) -> None:
        if turns:
            self.metrics.dropped.inc(turns)
            self._batch.add_event(_minute(), "", "dropped", "", turns)

    async def store_problem(self) -> str | None:
        """Return the reason why the store cannot be written, or None if it can."""
        return await self._on_thread(self._store.problem) if self._store else None

    async def close(self) -> None:
        await self.flush()
        if lost := self._batch.turn_count():
            log.warning("%d turns were never stored", lost)
        if self._store:
            await self._on_thread(self._store.close)
        self._thread.shutdown()

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _stored(record: RequestRecord) -> StoredRequest:
    return StoredRequest(record.time, record.id, label(record.model), json.dumps(record.story()))


def _minute() -> int:
    return int(time.time()) // 60 * 60
