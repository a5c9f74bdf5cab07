"""Say why a model decided as it did."""

from ._explain import explain

__all__ = ["explain"]
