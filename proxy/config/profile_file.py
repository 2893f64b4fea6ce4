"""Finding the profiles file, and following it as it changes."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from yarl import URL

from proxy.config.environment import xdg_folder
from proxy.config.profile_parser import ProfileError, Use, parse
from proxy.model.profile import Profiles

log = logging.getLogger("toolmend")
_POLL_SECONDS = 0.2
Adapt = Callable[[Profiles, Path | None], Profiles]
NEARBY = Path("profiles.yaml")


def usual_places() -> list[Path]:
    return [NEARBY, xdg_folder("XDG_CONFIG_HOME", ".config") / "profiles.yaml"]


class ProfileFile:
    """`current` is always a whole, valid set of profiles.

    `upstream` overrides their default, and each version of the file goes through `adapt`. If none
    is `given`, it is looked for in `places`, or in the usual ones.
    """

    def __init__(
        self,
        given: Path | None,
        upstream: URL | None,
        adapt: Adapt | None = None,
        places: Sequence[Path] = (),
        use: Use = "with backends",
    ) -> None:
        self._upstream, self._adapt, self._use = upstream, adapt, use
        self.error: str | None = None  # why the file as it is now is not in use
        self._places = [given] if given else places or usual_places()
        self._loaded = self._state()
        self.path = given or (self._loaded[0] if self._loaded else None)
        self.current = self._load(self.path)

    async def follow(self) -> None:
        seen = self._loaded
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            previous, seen = seen, self._state()
            # Editors empty a file before they write it, so it must hold still for one look.
            if seen is None or seen != previous or seen == self._loaded:
                continue
            self._loaded = seen
            try:
                self.current, self.path = self._load(seen[0]), seen[0]
                self.error = None
                log.info("reloaded %s", self.path)
            except ProfileError as error:
                self.error = str(error)
                log.error("%s (the last good profiles stay in use)", error)

    def _state(self) -> tuple[Path, int, int, int] | None:
        for path in self._places:
            try:
                stat = path.stat()
            except OSError:
                continue
            self._places = [path]  # a file that is briefly absent is not replaced by another
            return path, stat.st_mtime_ns, stat.st_size, stat.st_ino
        return None

    def _load(self, path: Path | None) -> Profiles:
        try:
            data = path.read_bytes() if path else b""
        except OSError as error:
            raise ProfileError(f"{path}: cannot be read: {error.strerror}") from None
        profiles = parse(data, str(path), self._upstream, self._use)
        return self._adapt(profiles, path) if self._adapt else profiles
