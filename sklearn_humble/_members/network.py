"""The network as a member. It is trained first, since the others take its folds."""

import numpy as np

from .member import Lesson, Query


def fit(lesson: Lesson) -> tuple[None, np.ndarray]:
    return None, lesson.held_out[:, :-1]


def log_proba(state: None, query: Query) -> np.ndarray:
    return query.outputs[:, :-1]
