"""Feeding a backend's stream through the proxy's reader, piece by piece and with no socket."""

import json
import re

import pytest

from proxy.model.profile import Profile, Profiles
from proxy.model.settings import Settings
from proxy.model.verdict import Deliver
from proxy.server.inspection import Inspector
from proxy.server.reader import Rewriter
from proxy.telemetry.recorder import Telemetry
from proxy.turn.settle import settle
from proxy.wire import protocol_at


def play(path, fields, pieces):
    """What goes out after each piece, and last what goes out at the end."""
    inspector, profiles = Inspector(Telemetry(Settings())), Profiles(Profile(retries=0))
    plan = inspector.inspect(protocol_at(path), json.dumps(fields).encode(), {}, profiles)
    rewriter = Rewriter(plan.protocol, plan.context)
    out = [rewriter.feed(piece if isinstance(piece, bytes) else piece.encode()) for piece in pieces]
    rest, encoder = rewriter.end(), rewriter.encoder
    with pytest.raises(StopIteration) as stop:
        next(settle(plan.context, rewriter.holder.answer()))
    ending = stop.value.value.conclusion
    last = encoder.close(ending) if isinstance(ending, Deliver) else encoder.fail(ending.error)
    return [*out, rest + last]


def events(data):
    return [json.loads(line) for line in re.findall(rb"data: (\{.*)", data)]
