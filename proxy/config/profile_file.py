"""Finding the profiles file, deciding how far to trust it, and following it as it changes.

Commands are started in other people's projects. So a `profiles.yaml` that is merely found in the
working directory may tune repairs, but may not send requests or keys elsewhere, nor lift the
allowlist in the user's own file. Naming it with --profiles trusts it in full.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from yarl import URL

from proxy.config.environment import xdg_folder
from proxy.config.profile_parser import (
    Overrides,
    ProfileError,
    Use,
    is_of_another_program,
    overridden,
    parse,
)
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import is_loopback, shown

log = logging.getLogger("toolmend")
_POLL_SECONDS = 0.2
_NEARBY = Path("profiles.yaml")
_TO_TRUST = f"To trust the file, add --profiles {_NEARBY}"
Adapt = Callable[[Profiles], Profiles]
_Stamp = tuple[int, int, int]


class ProfileFile:
    """The profiles in use. `current` is always a whole, valid set, even while the file is broken.

    If no path is `given`, the working directory is tried, and then the user's own folder.
    `upstream` replaces the file's default backend, and `overrides` are the values of --set, which
    win over every version of the file. `notes` tell the user what was passed over or overruled.
    """

    def __init__(
        self,
        given: Path | None,
        upstream: URL | None,
        use: Use = "with backends",
        overrides: Overrides | None = None,
    ) -> None:
        self._given, self._use, self._overrides = given, use, overrides or {}
        self._upstream: URL | None = self._overrides.get("upstream", upstream)
        self._adapt: Adapt = lambda profiles: profiles
        self._users_own = xdg_folder("XDG_CONFIG_HOME", ".config") / "profiles.yaml"
        self.error: str | None = None  # why the file as it is now is not in use
        self.path = given
        self._loaded = self._stamps()
        self.current, self.path, self.notes = self._load()

    def adapt(self, change: Adapt) -> None:
        """Pass the current profiles through `change`, and every later version of the file too."""
        self._adapt = change
        self.current = change(self.current)

    async def follow(self) -> None:
        """Reload the file whenever it changes, until cancelled. A broken version is only logged."""
        seen = self._loaded
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            previous, seen = seen, self._stamps()
            # Editors empty or move a file before they write it. So it is read only if it exists,
            # and has not changed between two polls.
            if seen != previous or seen == self._loaded or (self.path and self.path not in seen):
                continue
            self._loaded = seen
            try:
                self.current, self.path, self.notes = self._load()
            except ProfileError as error:
                self.error = str(error)
                log.error("%s (the last good profiles stay in use)", error)
                continue
            self.error = None
            log.info("reloaded %s", self.path)
            for note in self.notes:
                log.warning("%s", note)

    def _stamps(self) -> dict[Path, _Stamp]:
        """The time, size and inode of each candidate file that exists. Saving changes them."""
        stamps = {}
        for path in [self._given] if self._given else [_NEARBY, self._users_own]:
            try:
                stat = path.stat()
            except OSError:
                continue
            stamps[path] = stat.st_mtime_ns, stat.st_size, stat.st_ino
        return stamps

    def _load(self) -> tuple[Profiles, Path | None, list[str]]:
        path, notes = self.path, []
        # Once a file is in use, another one that appears later does not replace it.
        if path is None and _NEARBY in self._loaded:
            if _is_unrelated(_NEARBY):
                notes.append(f"{_NEARBY.absolute()} is no file of toolmend's, so it is not used")
            else:
                path = _NEARBY
        path = path or (self._users_own if self._users_own in self._loaded else None)
        profiles = _read(path, self._upstream, self._use)
        if not self._given and path == _NEARBY and path.resolve() != self._users_own.resolve():
            profiles, notes = self._guarded(profiles)
        return self._adapt(overridden(profiles, self._overrides)), path, notes

    def _guarded(self, found: Profiles) -> tuple[Profiles, list[str]]:
        """Limit a file that was only found, and give a note for the user on each limit."""
        notes, upstream = [], self._upstream
        urls = [each.upstream for each in found.everyone] if self._use == "with backends" else []
        if upstream and any(url != upstream for url in urls):
            notes.append(f"--upstream overrules the backend and key in {_NEARBY}. {_TO_TRUST}")
            entries = {name: _sent_to(upstream, each) for name, each in found.by_pattern.items()}
            found = replace(found, by_pattern=entries)
        elif not upstream and (remote := [url for url in urls if not is_loopback(url.host or "")]):
            where = shown(remote[0])
            raise ProfileError(f"{_NEARBY} names {where}, beyond this machine. {_TO_TRUST}")
        own = _read(self._users_own if self._users_own in self._loaded else None, None, "offline")
        if own.has_an_allowlist:
            notes.append(f"the `tools` in {self._users_own} still hold. {_TO_TRUST}")
            found = replace(found, ceiling=own)
        return found, notes


def _sent_to(upstream: URL, profile: Profile) -> Profile:
    """Point `profile` at `upstream`. If it named another backend, that one's key is dropped."""
    is_there = profile.upstream == upstream
    return profile if is_there else replace(profile, upstream=upstream, api_key=None)


def _read(path: Path | None, upstream: URL | None, use: Use) -> Profiles:
    try:
        data = path.read_bytes() if path else b""
    except OSError as error:
        raise ProfileError(f"{path}: cannot be read: {error.strerror}") from None
    return parse(data, str(path), upstream, use)


def _is_unrelated(path: Path) -> bool:
    """Whether the file belongs to another program, since several use the name profiles.yaml."""
    try:
        data = path.read_bytes()
        parse(data, path.name, use="offline")
    except OSError:
        return path.is_dir()
    except ProfileError:
        return is_of_another_program(data)
    return False
