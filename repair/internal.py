"""What the proxy needs beyond the public API. It imports no other submodule."""

from repair.coaching import MARK, clip, listed, quoted
from repair.leaks.echoes import History
from repair.leaks.findings import Findings, Leak
from repair.leaks.scanner import Scanner, ending_calls
from repair.narrowing import faulty_schema
from repair.posture import FieldRepair, UnknownKeys
from repair.registry import RULES, Rule, declare
from repair.values import MAX_CALLS, Json, Path, safe_name, same, show_path, strict_object

__all__ = [
    "MARK",
    "MAX_CALLS",
    "RULES",
    "FieldRepair",
    "Findings",
    "History",
    "Json",
    "Leak",
    "Path",
    "Rule",
    "Scanner",
    "UnknownKeys",
    "clip",
    "declare",
    "ending_calls",
    "faulty_schema",
    "listed",
    "quoted",
    "safe_name",
    "same",
    "show_path",
    "strict_object",
]
