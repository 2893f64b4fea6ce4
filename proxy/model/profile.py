"""The settings for one model, and finding those that apply to a model's name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache, reduce
from typing import Literal

from yarl import URL

from proxy.model import Json
from proxy.model.settings import DEFAULT_UPSTREAM
from repair import Posture

_USUAL_NAME_CHARS = 256
DEFAULT_URL = URL(DEFAULT_UPSTREAM)
LastResort = Literal["tool", "call", "message", "error", "pass"]
OnFailure = Literal["auto", LastResort]
ProtocolSetting = Literal["auto", "native", "chat"]
PeekSetting = Literal["auto", "always", "never"]


@dataclass(frozen=True)
class Profile:
    repair: bool = True
    retries: int = 2
    on_failure: OnFailure = "auto"
    client: str = "auto"
    server: str = "auto"
    protocol: ProtocolSetting = "auto"
    rescue: bool = True
    peek: PeekSetting = "auto"
    mend_requests: bool = True
    constrain: bool = False
    observe: bool = False
    tools: frozenset[str] | None = None
    upstream: URL = DEFAULT_URL
    model: str | None = None  # the name that the backend knows
    api_key: str | None = field(default=None, repr=False)
    posture: Posture = field(default_factory=Posture)

    def settings(self) -> dict[str, Json]:
        """The settings that differ from the built-in ones, as a profiles file has them.

        The backend's address, model name and key are left out, so the result can be shared.
        """
        built_in = Profile()._written()
        return {key: value for key, value in self._written().items() if value != built_in[key]}

    def _written(self) -> dict[str, Json]:
        own = {k: v for k, v in vars(self).items() if k not in ("upstream", "model", "api_key")}
        posture = own.pop("posture")
        return own | {
            "tools": None if self.tools is None else sorted(self.tools),
            "unknown_keys": posture.unknown_keys,
            "disable": sorted(posture.disable),
            "aliases": dict(posture.aliases),
            "tool_repairs": {
                tool: {"fields": list(each.fields), "repair": each.repair}
                for tool, each in posture.tool_repairs.items()
            },
        }

    @property
    def mode(self) -> Literal["repairing", "observing", "relaying"]:
        return "relaying" if not self.repair else "observing" if self.observe else "repairing"

    @property
    def allowlist(self) -> frozenset[str] | None:
        """`tools`, if they are enforced."""
        return self.tools if self.mode == "repairing" else None

    def within(self, limit: "Profile") -> "Profile":
        """This profile, changed as little as it takes to enforce the allowlist of `limit`."""
        if (allowed := limit.allowlist) is None:
            return self
        tools = allowed if self.tools is None else allowed & self.tools
        return replace(self, tools=tools, repair=True, observe=False)


@dataclass(frozen=True)
class Profiles:
    """A `ceiling` is another set of profiles, whose allowlists these may narrow but not widen."""

    defaults: Profile = field(default_factory=Profile)
    by_pattern: Mapping[str, Profile] = field(default_factory=dict)
    ceiling: "Profiles | None" = None

    def matches(self, model: str) -> list[str]:
        """The patterns that fit, best first: exact beats glob, and longer beats shorter."""
        name = model.lower()
        fits = [p for p in self.by_pattern if p.lower() == name or fnmatchcase(name, p.lower())]
        return sorted(fits, key=lambda pattern: (pattern.lower() != name, -len(pattern)))

    def for_model(self, model: str) -> Profile:
        return self._remembered(model) if len(model) <= _USUAL_NAME_CHARS else self._best(model)

    @cached_property
    def _remembered(self) -> Callable[[str], Profile]:
        return lru_cache(maxsize=64)(self._best)

    def _best(self, model: str) -> Profile:
        matches = self.matches(model)
        profile = self.by_pattern[matches[0]] if matches else self.defaults
        if self.ceiling is None:
            return profile
        # Renaming the model must not get round the allowlist of either name.
        limits = (self.ceiling.for_model(name) for name in (model, profile.model or model))
        return reduce(Profile.within, limits, profile)

    @property
    def everyone(self) -> tuple[Profile, ...]:
        return self.defaults, *self.by_pattern.values()

    @property
    def one_for_each_backend(self) -> list[Profile]:
        """For each backend, the first profile that names it."""
        urls = dict.fromkeys(profile.upstream for profile in self.everyone)
        return [next(p for p in self.everyone if p.upstream == url) for url in urls]

    @property
    def has_an_allowlist(self) -> bool:
        return self.ceiling is not None or any(p.allowlist is not None for p in self.everyone)

    @property
    def renames_models(self) -> bool:
        return any(profile.model for profile in self.everyone)

    @property
    def aliases(self) -> dict[str, str]:
        """The exact names under which a profile serves another model."""
        exact = (name for name in self.by_pattern if set(name).isdisjoint("*?["))
        return {name: model for name in exact if (model := self.by_pattern[name].model)}

    @property
    def routes_by_model(self) -> bool:
        home = self.defaults.upstream, self.defaults.api_key
        return any((p.upstream, p.api_key) != home for p in self.by_pattern.values())
