"""Turning a finished turn into log lines, metrics and rows for the store."""

import asyncio
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from proxy.reply import Result
from proxy.settings import Settings
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.store import Batch, Capture, Store
from proxy.turn.judge import Judged, Verdict
from proxy.turn.reask import written
from proxy.turn.turn import Turn, hints_of, tool_of
from repair import Clean, Repaired, Unrepairable
from repair.coaching import clip
from repair.values import Json, safe_name

log = logging.getLogger("toolmend")
_FLUSH_SECONDS = 0.5
_MAX_CAPTURE_CHARS = 1 << 18


class Telemetry:
    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self._capture = settings.capture
        self._store = Store(settings.store, settings.retention_days) if settings.store else None
        self._batch = Batch()
        self._thread = ThreadPoolExecutor(1, "toolmend-store")

    def record(self, turn: Turn, result: Result) -> None:
        """Calls are counted as the model first made them; `reasked` means a re-ask then landed."""
        model, minute = _label(turn.request.model), int(time.time()) // 60 * 60
        failure = "reasked" if result.outcome == "reasked" else "refused"
        outcomes = []
        for verdict in turn.first:
            rows = [(tool_of(judged), judged.outcome) for judged in verdict.judged]
            for tool, outcome in [*rows, ("", verdict.problem)] if verdict.problem else rows:
                if isinstance(outcome, Unrepairable):
                    kind, rules = failure, [f.reason for f in outcome.faults] or [outcome.reason]
                elif isinstance(outcome, Repaired):
                    kind, rules = "repaired", [hint.rule for hint in outcome.hints]
                else:
                    kind, rules = "clean", []
                outcomes.append(kind)
                self._count(minute, model, tool, rules, kind)
                for key, likely in outcome.strays:
                    self._batch.strays[minute, model, tool, safe_name(key), clip(likely)] += 1
            for rule in verdict.rules:
                self.metrics.rule(model, "", rule, "repaired")
        if outcomes:
            direct = all(kind == "clean" for kind in outcomes)
            counts = 1, direct, result.outcome != "refused", len(turn.reasks), turn.reask_tokens
            self._batch.add_turn(minute, model, counts)
            self.metrics.turn(model, result.outcome, len(turn.reasks), turn.reask_tokens)
        if result.outcome != "clean":
            for attempt, each in [*((0, v) for v in turn.first), *enumerate(turn.reasks, 1)]:
                if each:
                    self._explain(turn, model, attempt, each)

    def _count(self, minute: int, model: str, tool: str, rules: list[str], kind: str) -> None:
        shape = sorted(set(rules))
        self._batch.calls[minute, model, tool, "+".join(shape), kind] += 1
        self.metrics.call(model, tool, kind)
        for rule in shape:
            self.metrics.rule(model, tool, rule, kind)

    def mended_history(self, model: str, tools: list[str]) -> None:
        """These calls were counted when they were made, and come again with every request."""
        for tool in map(safe_name, tools):
            self.metrics.rule(_label(model), tool, "history-arguments", "repaired")
        if tools:
            hints = [
                {"tool": safe_name(t), "rule": "history-arguments", "path": "$"} for t in tools
            ]
            _log("repaired", _label(model), 0, hints, observed=False)

    def _explain(self, turn: Turn, model: str, attempt: int, verdict: Verdict) -> None:
        """One line for each call that was not clean, and one for the reply as a whole."""
        observed = turn.profile.observe
        for judged in verdict.judged:
            if not isinstance(judged.outcome, Clean):
                hints = hints_of(Verdict(verdict.reply, False, {}, [judged]))
                kind = "repaired" if isinstance(judged.outcome, Repaired) else "refused"
                _log(kind, model, attempt, hints, observed)
                if self._capture:
                    self._keep(turn, model, judged, kind, hints)
        if verdict.rules or verdict.problem:
            hints = hints_of(Verdict(verdict.reply, False, verdict.rules, problem=verdict.problem))
            _log("refused" if verdict.problem else "repaired", model, attempt, hints, observed)
        elif attempt and not verdict.refusals:
            text = "brought good calls" if verdict.judged else "brought only words"
            log.info("re-ask %d %s model=%s", attempt, text, json.dumps(model))

    def _keep(self, turn: Turn, model: str, judged: Judged, kind: str, hints: Json) -> None:
        outcome, tools = judged.outcome, turn.judge.tools
        if isinstance(outcome, Unrepairable):
            after, meant = outcome.coaching, outcome.tool
        else:
            after, meant = "\n".join(c.arguments for c in outcome.calls), outcome.calls[0].name
        schemas = [tools[meant].definition] if meant else [{"name": name} for name in tools]
        replay = {
            "model": turn.request.model,
            "name": judged.call.name,
            "arguments": judged.written or written(judged),
            "leaked": bool(judged.written),
            "ending": judged.ending,
            "tools": schemas,
            "after": after,
        }
        if len(text := json.dumps(replay)) <= _MAX_CAPTURE_CHARS:
            rules = "+".join(dict.fromkeys(hint["rule"] for hint in hints))
            self._batch.captures.append(
                Capture(time.time(), model, tool_of(judged), kind, rules, text)
            )

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await asyncio.shield(self.flush())

    async def flush(self) -> None:
        batch, self._batch = self._batch, Batch()
        if self._store and batch:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._store.write, batch)

    async def close(self) -> None:
        await self.flush()
        if self._store:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._store.close)
        self._thread.shutdown()


def _label(model: str) -> str:
    return clip(model, 100)


def _log(kind: str, model: str, attempt: int, hints: list[dict[str, str]], observed: bool) -> None:
    changes = " ".join(hint["rule"] + f"@{hint['path']}".removesuffix("@$") for hint in hints[:8])
    tool = hints[0]["tool"] if hints else ""
    fields = {"outcome": kind, "model": model, "tool": tool, "attempt": attempt, "hints": hints}
    where = f" on re-ask {attempt}" if attempt else " (observed only)" if observed else ""
    extra = {"fields": fields | {"observed": observed}}
    line = "%s%s model=%s tool=%s %s"
    log.info(line, kind, where, json.dumps(model), tool or "-", changes, extra=extra)
