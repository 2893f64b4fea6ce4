"""What the proxy needs beyond the public API. It imports no other submodule."""

from repair.coaching import MARK, clip, listed, listed_names, quoted
from repair.definitions import function_in
from repair.leaks.echoes import Echoes, History
from repair.leaks.findings import Findings, Leak
from repair.leaks.scanner import Scanner
from repair.leaks.shown import asks_only_to_see, only_shows_what_follows, waits_for_the_user
from repair.leaks.whole_text import RawCalls, bare_arguments, calls_that_end, raw_calls
from repair.names import resolve
from repair.narrowing import faulty_schema
from repair.outcome import finish_kind
from repair.posture import FieldRepair, UnknownKeys
from repair.reading.document import Document, read_any
from repair.registry import RULES, Rule, Table
from repair.schema.nodes import Node
from repair.schema.references import follow_pointer
from repair.values import (
    MAX_CALLS,
    Path,
    fold,
    is_placeholder,
    safe_name,
    same,
    show_path,
    strict_object,
    strings_in,
)
