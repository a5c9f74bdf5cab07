"""What the queue's face needs to learn from people's labels."""

from .cases import Cases, find_cases
from .comparing import compare
from .retraining import retrain

__all__ = ["Cases", "compare", "find_cases", "retrain"]
