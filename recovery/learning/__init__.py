"""What a workflow's stored runs teach: how it works when it works, and which repairs mend it."""

from recovery.learning.experience import Experience, Memory, Precedent

__all__ = ["Experience", "Memory", "Precedent"]
