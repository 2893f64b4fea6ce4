"""Feeding a backend's stream through the proxy's reader, piece by piece and with no socket."""

import json
import re

import pytest

from proxy.model.profile import Profile, Profiles
from proxy.model.verdict import Deliver
from proxy.server.inspection import Inspector
from proxy.server.reader import Reader
from proxy.turn.settle import settle
from proxy.wire import protocol_at


def play(path, fields, pieces):
    """What goes out after each piece, and last what goes out at the end."""
    body, profiles = json.dumps(fields).encode(), Profiles(Profile(retries=0))
    plan = Inspector().inspect(protocol_at(path), body, {}, profiles)
    reader, encoder = (
        Reader(plan.protocol, plan.context),
        plan.protocol.encoder(fields.get("model", "")),
    )
    pieces = (piece if isinstance(piece, bytes) else piece.encode() for piece in pieces)
    out = [b"".join(map(encoder.write, reader.feed(piece))) for piece in pieces]
    rest = b"".join(map(encoder.write, reader.end()))
    reader.holder.failure = None  # what came before a broken event is compared too
    with pytest.raises(StopIteration) as stop:
        next(settle(plan.context, reader.answer()))
    ending = stop.value.value.conclusion
    last = encoder.close(ending) if isinstance(ending, Deliver) else encoder.fail(ending.error)
    return [*out, rest + last]


def events(data):
    return [json.loads(line) for line in re.findall(rb"data: (\{.*)", data)]
