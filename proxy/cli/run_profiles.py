"""The profiles of `run`. It starts in other people's projects, so a file there is not trusted."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from yarl import URL

from proxy.cli import options
from proxy.config.profile_file import NEARBY, ProfileFile, usual_places
from proxy.config.profile_parser import ProfileError, is_of_another_program, parse
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import shown
from proxy.server.access import is_loopback

_TO_TRUST = f"To trust the file, add --profiles {NEARBY}"


def load(
    given: Path | None, upstream: URL | None, model: str, pin: Callable[[Profile], Profile]
) -> tuple[ProfileFile, list[str]]:
    """One profile for every request, and what to tell the user of it.

    Sub-agents ask for models that the backend lacks, so the request's own name does not count.
    """
    notes: list[str] = []

    def adapt(profiles: Profiles, path: Path | None) -> Profiles:
        profile = profiles.for_model(model)
        if given or path != NEARBY or profile.upstream == upstream:
            return Profiles(pin(profile))
        if upstream:
            notes.append(f"--upstream overrules the backend and key in {NEARBY}. {_TO_TRUST}")
            return Profiles(pin(replace(profile, upstream=upstream, api_key=None)))
        if not is_loopback(profile.upstream.host or ""):
            where = shown(profile.upstream)
            raise ProfileError(f"{NEARBY} names {where}, beyond this machine. {_TO_TRUST}")
        return Profiles(pin(profile))

    places = usual_places()
    if not given and _is_unrelated(NEARBY):
        places.remove(NEARBY)
        notes.append(f"{NEARBY.absolute()} is no file of toolmend's, so it is not used")
    file = options.load_profiles(given, upstream, adapt, places)
    return file, [f"using {file.path.absolute()}", *notes] if file.path else notes


def _is_unrelated(path: Path) -> bool:
    try:
        data = path.read_bytes()
        parse(data, path.name)
    except OSError:
        return path.is_dir()
    except ProfileError:
        return is_of_another_program(data)
    return False
