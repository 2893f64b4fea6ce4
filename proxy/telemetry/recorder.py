"""Turning a finished turn into log lines, metrics and rows for the store."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from proxy.model import rules
from proxy.model.calls import AllowedTools
from proxy.model.hints import HintRow, rule_hints
from proxy.model.profile import Profile
from proxy.model.settings import Settings
from proxy.model.verdict import Settled, Stall
from proxy.telemetry import account, explain
from proxy.telemetry.account import FirstCall, label, tool_label
from proxy.telemetry.batch import Batch, StallCounts, TurnCounts
from proxy.telemetry.capturing import capture_of
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.requests import REJECTED_KEY, RequestRecord, current_request
from proxy.telemetry.store import Store
from repair.internal import Rule

T = TypeVar("T")
Route = tuple[str, str, str]  # the model, and the client and server that were recognised
log = logging.getLogger("toolmend")
_FLUSH_SECONDS = 0.5


class Telemetry:
    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.open_requests: set[RequestRecord] = set()
        self.wants_remedies = settings.store is not None  # only the store keeps them
        self._capture, self._logs_access = settings.capture, settings.access_log
        self._store = Store(settings.store, settings.retention_days) if settings.store else None
        self._batch = Batch()
        self._plain_turns = Counter[tuple[Route, bool, tuple[str, ...]]]()
        self._flushing = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "toolmend-store")

    def record(
        self, route: Route, allowed: AllowedTools, profile: Profile, settled: Settled
    ) -> None:
        for stall in settled.stalls:
            self.stalled(route[0], profile, stall)
        record = current_request.get()
        if settled.first:  # or else it is the backend's own error
            record.outcome = "observed" if profile.observe else settled.outcome
        record.reasks = len(settled.reasks)
        if (tools := account.plain_tools(allowed, settled)) is not None:
            if tools:
                self._plain_turns[route, profile.observe, tools] += 1
            return
        model, calls = label(route[0]), account.first_calls(allowed, settled)
        self._count_turn(route, settled.outcome, account.turn_counts(calls, profile, settled))
        for call in calls:
            self._count_call(model, call, profile)
        self._count_changes(model, profile, settled)
        explain.turn(model, allowed, profile, settled)
        if self._capture:
            faulty = (call for call in calls if call.outcome != "clean")
            captures = (capture_of(call, model, allowed, profile, settled) for call in faulty)
            self._batch.captures.extend(filter(None, captures))

    def remedied(self, model: str, allowed: AllowedTools, settled: Settled) -> None:
        """Count the result of `remedies_for`, for a turn that `record` has already counted."""
        minute, model = _minute(), label(model)
        for sign, count in account.signs_in(settled).items():
            self._batch.evidence[minute, model, sign, account.as_text(settled.remedies)] += count
        aliases = dict(settled.remedies).get("aliases", ())
        for judged in (each for verdict in settled.first for each in verdict.judged):
            tool = tool_label(judged.tool, allowed)
            for key, likely in judged.outcome.strays:
                if key in aliases:  # any other unknown key may be the user's data
                    self._batch.strays[minute, model, tool, key, label(likely)] += 1
        if settled.is_let_through:
            self._batch.turns[minute, model, account.LET_THROUGH_INSTEAD] += 1

    def finished(self, record: RequestRecord) -> None:
        """Every request ends here, but for those that our own routes have answered."""
        self.metrics.request(record)
        if self._logs_access:
            explain.access(record)
        if record.error:
            explain.failure(record)
            name = f"{record.status} {record.error}"
            self._batch.events[_minute(), label(record.model), "error", name] += 1
        if record.outcome == "relayed":
            self._batch.events[_minute(), label(record.model), "relayed", ""] += 1
        # Anybody can send a wrong key, which must not push real requests out.
        if record.steps or record.reasks or record.error not in ("", REJECTED_KEY):
            self._batch.requests.append(account.stored(record))

    def stalled(self, model: str, profile: Profile, stall: Stall) -> None:
        model, rule, observed = label(model), stall.rule, profile.observe
        counts = StallCounts(
            1, observed, stall.is_saved, stall.was_stopped, account.bounded(stall.spared_tokens)
        )
        self._batch.stalls[_minute(), model, rule.id, counts] += 1
        outcome = "observed" if observed else "saved" if stall.is_saved else "seen"
        self.metrics.stall(model, rule.id, outcome)
        explain.stall(model, outcome, stall)

    def mended(self, model: str, profile: Profile, mends: Sequence[Rule]) -> None:
        self._count_mends(label(model), rule_hints(mends))
        explain.changes("mended", label(model), 0, rule_hints(mends), profile)

    def _count_mends(self, model: str, hints: list[HintRow]) -> None:
        for hint in hints:
            self.metrics.rule(model, hint["tool"], hint["rule"], "repaired")
        for rule in {hint["rule"] for hint in hints}:
            self._batch.events[_minute(), model, "request", rule] += 1

    def count_plain_turns(self) -> None:
        """Most turns are alike, so a request only tallies them, and they are counted in bulk."""
        for (route, observed, tools), times in self._plain_turns.items():
            model = label(route[0])
            self._count_turn(route, "clean", account.DIRECT, times)
            for tool in map(label, tools):
                self._batch.calls[_minute(), model, tool, "", "clean", observed] += times
                self.metrics.call(model, tool, "clean", times)
        self._plain_turns.clear()

    def _count_turn(self, route: Route, outcome: str, counts: TurnCounts, times: int = 1) -> None:
        name, client, server = route
        minute, model = _minute(), label(name)
        if any(counts):
            self._batch.turns[minute, model, counts] += times
        if counts.turns:
            self._batch.events[minute, model, "client", client] += times
            self._batch.events[minute, model, "server", server] += times
            self.metrics.turn(model, outcome, times)
        if counts.reasks:
            self.metrics.reasks(model, counts.reasks, counts.reask_tokens)

    def _count_call(self, model: str, call: FirstCall, profile: Profile) -> None:
        minute, (tool, outcome, ids, _, _) = _minute(), call
        self._batch.calls[minute, model, tool, "+".join(ids), outcome, profile.observe] += 1
        self.metrics.call(model, tool, outcome)
        for rule in ids:
            self.metrics.rule(model, tool, rule, outcome)

    def _count_changes(self, model: str, profile: Profile, settled: Settled) -> None:
        """What was done to the reply as a whole."""
        as_read = [rule for verdict in settled.first for rule in verdict.rules]
        for rule in as_read:
            self.metrics.rule(model, "", rule.id, "repaired")
        for rule in settled.rules:
            self.metrics.rule(model, "", rule.id, settled.outcome)
        if not profile.observe:
            for rule in {*as_read, *settled.rules} - {rules.ERROR_CALL}:
                self._batch.events[_minute(), model, "reply", rule.id] += 1
        if resort := account.last_resort(profile, settled):
            is_beside_calls = resort == "message" and not settled.ends_in_coaching
            name = "beside-calls" if is_beside_calls else resort
            self._batch.events[_minute(), model, "last-resort", name] += 1

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        """What cannot be written now waits for the next time."""
        async with self._flushing:
            await self._flush()

    async def _flush(self) -> None:
        self.count_plain_turns()
        batch, self._batch = self._batch, Batch()
        if (
            (store := self._store)
            and batch
            and not await self._on_thread(lambda: store.write(batch))
        ):
            self._batch, dropped = batch.followed_by(self._batch)
            self._count_dropped(dropped)

    def _count_dropped(self, turns: int) -> None:
        if turns:
            self.metrics.dropped.inc(turns)
            self._batch.events[_minute(), "", "dropped", ""] += turns

    async def store_problem(self) -> str | None:
        """Why the store cannot be written, if it cannot."""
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


def _minute() -> int:
    return int(time.time()) // 60 * 60
