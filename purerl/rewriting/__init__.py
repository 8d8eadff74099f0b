"""Traced functions, rearranged to take fewer kernels. Each rewrite computes the same values."""

from purerl.rewriting.draws import Draws
from purerl.rewriting.writes import with_fused_writes

__all__ = ["Draws", "with_fused_writes"]
