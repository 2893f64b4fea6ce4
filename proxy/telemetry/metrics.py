"""Prometheus metrics. Names of models and tools come from traffic, so their number is limited."""

import collections
import os
from typing import Any, TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)

from proxy.telemetry.account import label
from proxy.telemetry.requests import RequestRecord

MAX_MODELS = 50
MAX_TOOLS = 200
MAX_SERIES = 2000
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 45, 90, 180, 600)
Series = TypeVar("Series", Counter, Histogram)
OTHER = "(other)"


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._models: set[str] = set()
        self._tools: set[str] = set()
        self._series: dict[tuple[object, ...], Any] = {}
        self._turns = self._counter("turns", "Replies with a call or a fault", "outcome")
        self._calls = self._counter("calls", "Calls as first made", "tool", "outcome")
        self._rules = self._counter("rules", "Repairs and refusals", "tool", "rule", "outcome")
        self._reasks = self._counter("reasks", "Extra generations")
        self._tokens = self._counter("reask_tokens", "Prompt and output tokens of re-asks")
        self._stalls = self._counter("stalls", "Replies that stall a run", "rule", "outcome")
        self._requests = self._counter("requests", "Requests, by the status sent", "status")
        self._errors = self._counter("errors", "Failed requests and streams", "error")
        self._first_token = self._histogram(
            "first_token", "From a request to its stream's first token"
        )
        self._reask_time = self._histogram("reask", "What re-asks added to a request that had any")
        self.dropped = Counter(
            "toolmend_dropped_turns", "Turns that the store never took", registry=self._registry
        )
        self.tasks = Gauge(
            "toolmend_tasks",
            "Running asyncio tasks: about two for each open request",
            registry=self._registry,
            multiprocess_mode="mostrecent",
        )

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"toolmend_{name}", description, ("model", *labels), registry=self._registry)

    def _histogram(self, name: str, description: str) -> Histogram:
        name = f"toolmend_{name}_seconds"
        return Histogram(name, description, ("model",), buckets=_SECONDS, registry=self._registry)

    def request(self, record: RequestRecord) -> None:
        model = label(record.model)
        self._child(self._requests, model, None, str(record.status)).inc()
        if record.error:
            self._child(self._errors, model, None, record.error).inc()
        if record.first_token_seconds is not None:
            self._child(self._first_token, model, None).observe(record.first_token_seconds)
        if record.reasks:
            self._child(self._reask_time, model, None).observe(record.reask_seconds)

    def turn(self, model: str, outcome: str, times: int = 1) -> None:
        self._child(self._turns, model, None, outcome).inc(times)

    def reasks(self, model: str, count: int, tokens: int) -> None:
        self._child(self._reasks, model, None).inc(count)
        self._child(self._tokens, model, None).inc(tokens)

    def stall(self, model: str, rule: str, outcome: str) -> None:
        self._child(self._stalls, model, None, rule, outcome).inc()

    def call(self, model: str, tool: str, outcome: str, times: int = 1) -> None:
        self._child(self._calls, model, tool, outcome).inc(times)

    def rule(self, model: str, tool: str, rule: str, outcome: str) -> None:
        self._child(self._rules, model, tool, rule, outcome).inc()

    def _child(self, counter: Series, model: str, tool: str | None, *fixed: str) -> Series:
        """Return the series for these labels. Past a limit, a new model or tool is `OTHER`."""
        known: Series | None = self._series.get((counter, model, tool, *fixed))
        if known:
            return known
        full = len(self._series) >= MAX_SERIES
        model = OTHER if full else _admit(model, self._models, MAX_MODELS)
        if tool is not None:
            tool = OTHER if full else _admit(tool, self._tools, MAX_TOOLS)
        child = counter.labels(*(each for each in (model, tool, *fixed) if each is not None))
        self._series[counter, model, tool, *fixed] = child
        return child

    def totals(self, counter: str, name: str) -> collections.Counter[str]:
        """Sum this process's counts in one counter, for each value of the label `name`."""
        totals = collections.Counter[str]()
        for metric in self._registry.restricted_registry([f"toolmend_{counter}_total"]).collect():
            for sample in metric.samples:
                totals[sample.labels[name]] += int(sample.value)
        return totals

    def render(self) -> bytes:
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def _admit(name: str, seen: set[str], most: int) -> str:
    if len(seen) < most:
        seen.add(name)
    return name if name in seen else OTHER
