"""Turning a finished turn into log lines, metrics and rows for the store."""

import asyncio
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from proxy.model import rules
from proxy.model.calls import AllowedTools
from proxy.model.hints import HintRow, call_hints, reply_hints, row, rule_hints
from proxy.model.profile import Profile
from proxy.model.settings import Settings
from proxy.model.verdict import Settled, Stall, Verdict
from proxy.telemetry import account
from proxy.telemetry.account import FirstCall, label, tool_label
from proxy.telemetry.batch import Batch, StallCounts, TurnCounts
from proxy.telemetry.capturing import capture_of
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.requests import RequestRecord
from proxy.telemetry.store import Store
from repair.internal import Rule, safe_name

T = TypeVar("T")
Route = tuple[str, str, str]  # the model, and the client and server that were recognised
log = logging.getLogger("toolmend")
_FLUSH_SECONDS = 0.5


class Telemetry:
    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.open_requests: set[RequestRecord] = set()
        self._capture = settings.capture
        self._store = Store(settings.store, settings.retention_days) if settings.store else None
        self._batch = Batch()
        self._plain_turns = Counter[tuple[Route, bool, tuple[str, ...]]]()
        self._thread = ThreadPoolExecutor(1, "toolmend-store")

    def record(
        self, route: Route, allowed: AllowedTools, profile: Profile, settled: Settled
    ) -> None:
        for stall in settled.stalls:
            self.stalled(route[0], profile, stall)
        if (tools := account.plain_tools(allowed, settled)) is not None:
            if tools:
                self._plain_turns[route, profile.observe, tools] += 1
            return
        model, calls = label(route[0]), account.first_calls(allowed, settled)
        self._count_turn(route, settled.outcome, account.turn_counts(calls, profile, settled))
        for call in calls:
            self._count_call(model, call, profile)
        self._count_changes(model, profile, settled)
        _explain_turn(model, allowed, profile, settled)
        if self._capture:
            faulty = (call for call in calls if call.outcome != "clean")
            captures = (capture_of(call, model, allowed, profile, settled) for call in faulty)
            self._batch.captures.extend(filter(None, captures))

    def stalled(self, model: str, profile: Profile, stall: Stall) -> None:
        model, rule, observed = label(model), stall.rule, profile.observe
        counts = StallCounts(
            1, observed, stall.is_saved, stall.was_stopped, account.bounded(stall.spared_tokens)
        )
        self._batch.stalls[_minute(), model, rule.id, counts] += 1
        outcome = "observed" if observed else "saved" if stall.is_saved else "seen"
        self.metrics.stall(model, rule.id, outcome)
        level = logging.WARNING if rule is rules.TURN_LOOP else logging.INFO
        fields = {"outcome": outcome, "model": model, "rule": rule.id, "stopped": stall.was_stopped}
        stopped = ", and was stopped" if stall.was_stopped else ""
        line = "%s%s model=%s rule=%s outcome=%s"
        values = rule.detail, stopped, json.dumps(model), rule.id, outcome
        log.log(level, line, *values, extra={"fields": fields})

    def mended_history(
        self, model: str, allowed: AllowedTools, profile: Profile, tools: list[str]
    ) -> None:
        """These calls were counted when they were made, and come again with every request."""
        hints = [row(tool_label(tool, allowed), rules.HISTORY_ARGUMENTS) for tool in tools]
        if hints:
            self._count_mends(label(model), hints)
            _log("repaired", label(model), 0, hints, profile)

    def mended(self, model: str, profile: Profile, mends: Sequence[Rule]) -> None:
        self._count_mends(label(model), rule_hints(mends))
        _log("mended", label(model), 0, rule_hints(mends), profile)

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
        minute, (tool, outcome, ids, _, judged) = _minute(), call
        self._batch.calls[minute, model, tool, "+".join(ids), outcome, profile.observe] += 1
        self.metrics.call(model, tool, outcome)
        for rule in ids:
            self.metrics.rule(model, tool, rule, outcome)
        for key, likely in judged.outcome.strays if judged else ():
            if likely and safe_name(key) == key:  # no other key could become an alias
                self._batch.strays[minute, model, tool, key, label(likely)] += 1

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
            self._batch.events[_minute(), model, "last-resort", resort] += 1

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        self.count_plain_turns()
        batch, self._batch = self._batch, Batch()
        if (store := self._store) and batch:
            await self._on_thread(lambda: store.write(batch))

    async def store_problem(self) -> str | None:
        """Why the store cannot be written, if it cannot."""
        return await self._on_thread(self._store.problem) if self._store else None

    async def close(self) -> None:
        await self.flush()
        if self._store:
            await self._on_thread(self._store.close)
        self._thread.shutdown()

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _minute() -> int:
    return int(time.time()) // 60 * 60


def _explain_turn(model: str, allowed: AllowedTools, profile: Profile, settled: Settled) -> None:
    for verdict in settled.first:
        _explain(model, allowed, profile, 0, verdict)
    for attempt, reask in enumerate(settled.reasks, 1):
        if reask.verdict:
            _explain(model, allowed, profile, attempt, reask.verdict)
    if hints := rule_hints(settled.rules):
        _log("refused" if settled.outcome == "refused" else "repaired", model, 0, hints, profile)


def _explain(
    model: str, allowed: AllowedTools, profile: Profile, attempt: int, verdict: Verdict
) -> None:
    """One line for each call that was not clean, and one for the reply as a whole."""
    for judged in verdict.judged:
        if judged.status != "clean":
            hints = call_hints(judged, tool_label(judged.tool, allowed))
            _log(judged.status, model, attempt, hints, profile)
    if hints := reply_hints(verdict):
        _log(
            "refused" if verdict.problem or verdict.stall else "repaired",
            model,
            attempt,
            hints,
            profile,
        )
    elif attempt and not verdict.refusals:
        text = "brought good calls" if verdict.judged else "brought only words"
        log.info("re-ask %d %s model=%s", attempt, text, json.dumps(model))


def _log(kind: str, model: str, attempt: int, hints: list[HintRow], profile: Profile) -> None:
    observed = profile.observe
    changes = " ".join(hint["rule"] + f"@{hint['path']}".removesuffix("@$") for hint in hints[:8])
    tool = hints[0]["tool"] if hints else ""
    fields = {"outcome": kind, "model": model, "tool": tool, "attempt": attempt, "hints": hints}
    where = f" on re-ask {attempt}" if attempt else " (observed only)" if observed else ""
    extra = {"fields": fields | {"observed": observed}}
    line = "%s%s model=%s tool=%s %s"
    log.info(line, kind, where, json.dumps(model), _word(tool or "-"), changes, extra=extra)


def _word(name: str) -> str:
    """A client may declare any name, and it must not start a log line or a field of its own."""
    return name if name.isprintable() and " " not in name else json.dumps(name)
