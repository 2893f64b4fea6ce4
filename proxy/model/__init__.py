"""Frozen data that the other packages share. It belongs to no protocol and imports no sibling."""

from typing import Any, TypeAlias

Json: TypeAlias = Any
