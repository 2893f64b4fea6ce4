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
from proxy.turn.hints import Row, call_hints, reply_hints, row, tool_of
from proxy.turn.judge import Judged, Verdict
from proxy.turn.reask import written
from proxy.turn.turn import Turn
from repair import Unrepairable
from repair.coaching import clip
from repair.values import safe_name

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
        model = _label(turn.request.model)
        self._count(turn, model, result.outcome)
        if result.outcome != "clean":
            for attempt, verdict in [*((0, v) for v in turn.first), *enumerate(turn.reasks, 1)]:
                if verdict:
                    self._explain(turn, model, attempt, verdict)

    def mended_history(self, model: str, tools: list[str]) -> None:
        """These calls were counted when they were made, and come again with every request."""
        hints = [row(safe_name(tool), "history-arguments") for tool in tools]
        for hint in hints:
            self.metrics.rule(_label(model), hint["tool"], hint["rule"], "repaired")
        if hints:
            _log("repaired", _label(model), 0, hints, observed=False)

    def _count(self, turn: Turn, model: str, outcome: str) -> None:
        """Calls are counted as the model first made them; `reasked` means a re-ask then landed."""
        minute, batch = int(time.time()) // 60 * 60, self._batch
        calls: list[tuple[str, str, list[str]]] = []
        for verdict in turn.first:
            for judged in verdict.judged:
                tool = tool_of(judged)
                rules = [] if judged.kind == "clean" else [h["rule"] for h in call_hints(judged)]
                calls.append((tool, judged.kind, sorted(set(rules))))
                for key, likely in judged.outcome.strays:
                    batch.strays[minute, model, tool, safe_name(key), clip(likely)] += 1
            if verdict.problem:
                calls.append(("", "refused", [verdict.problem.reason]))
            for rule in verdict.rules:
                self.metrics.rule(model, "", rule, "repaired")
        for tool, kind, rules in calls:
            kind = outcome if kind == "refused" else kind
            batch.calls[minute, model, tool, "+".join(rules), kind] += 1
            self.metrics.call(model, tool, kind)
            for rule in rules:
                self.metrics.rule(model, tool, rule, kind)
        if calls:
            direct = all(kind == "clean" for _, kind, _ in calls)
            counts = 1, direct, outcome != "refused", len(turn.reasks), turn.reask_tokens
            batch.add_turn(minute, model, counts)
            self.metrics.turn(model, outcome, len(turn.reasks), turn.reask_tokens)

    def _explain(self, turn: Turn, model: str, attempt: int, verdict: Verdict) -> None:
        """One line for each call that was not clean, and one for the reply as a whole."""
        observed = turn.profile.observe
        for judged in verdict.judged:
            if judged.kind != "clean":
                hints = call_hints(judged)
                _log(judged.kind, model, attempt, hints, observed)
                if self._capture:
                    self._keep(turn, model, judged, hints)
        if hints := reply_hints(verdict):
            _log("refused" if verdict.problem else "repaired", model, attempt, hints, observed)
        elif attempt and not verdict.refusals:
            text = "brought good calls" if verdict.judged else "brought only words"
            log.info("re-ask %d %s model=%s", attempt, text, json.dumps(model))

    def _keep(self, turn: Turn, model: str, judged: Judged, hints: list[Row]) -> None:
        outcome, tools = judged.outcome, turn.judge.tools
        if isinstance(outcome, Unrepairable):
            after, meant = outcome.coaching, outcome.tool
        else:
            after, meant = "\n".join(c.arguments for c in outcome.calls), outcome.calls[0].name
        replay = {
            "name": judged.call.name,
            "arguments": judged.written or written(judged),
            "leaked": bool(judged.written),
            "ending": judged.ending,
            "tools": [tools[meant].definition] if meant else [{"name": name} for name in tools],
            "after": after,
        }
        if len(text := json.dumps(replay)) <= _MAX_CAPTURE_CHARS:
            shape = "+".join(sorted({hint["rule"] for hint in hints}))
            capture = Capture(time.time(), model, tool_of(judged), judged.kind, shape, text)
            self._batch.captures.append(capture)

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


def _log(kind: str, model: str, attempt: int, hints: list[Row], observed: bool) -> None:
    changes = " ".join(hint["rule"] + f"@{hint['path']}".removesuffix("@$") for hint in hints[:8])
    tool = hints[0]["tool"] if hints else ""
    fields = {"outcome": kind, "model": model, "tool": tool, "attempt": attempt, "hints": hints}
    where = f" on re-ask {attempt}" if attempt else " (observed only)" if observed else ""
    extra = {"fields": fields | {"observed": observed}}
    line = "%s%s model=%s tool=%s %s"
    log.info(line, kind, where, json.dumps(model), tool or "-", changes, extra=extra)
