"""The public function, and the object that it returns."""

from dataclasses import dataclass, field
from datetime import date
from os import PathLike
from pathlib import Path

from .._inputs.groups import By
from .._inputs.types import Estimator, Features, Labels, Weights
from .._version import __version__
from ..review import ReviewQueue
from ._figures.cases import Cases
from ._figures.model import ModelFigures
from ._figures.queue import Moment, QueueFigures
from ._page.markup import Html, document, fill, joined, scoped, small_print
from ._page.model import model_page
from ._page.queue import queue_page


@dataclass(frozen=True)
class _Report:
    """A report: `html` is the whole page, `save` writes it, and a notebook shows it."""

    _title: str
    _body: Html = field(repr=False)

    @property
    def html(self) -> str:
        """The page, as a complete HTML document."""
        return document(self._title, self._body).source

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to a file."""
        Path(path).write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<report {self._title!r}: see its html, or save it>"

    def _repr_html_(self) -> str:
        return self._body.source


def make_report(
    model: Estimator | ReviewQueue,
    X: Features = None,
    y: Labels = None,
    *,
    by: By | Labels = None,
    title: str | None = None,
    baseline: Estimator = None,
    sample_weight: Weights = None,
    groups: Labels = None,
    start: Moment = None,
    stop: Moment = None,
) -> _Report:
    """Describe a model or a queue on one HTML page, for a reader without statistics.

    For a model, the page opens with any class that is mostly answered wrongly, and with
    each limit that it was fitted to and whether these rows show it kept or broken. It says
    how many rows are answered and how often wrongly, how that compares with simple rules,
    whether the probabilities are calibrated, and how each class and group fares. For two
    classes it shows who is ruled out, referred and ruled in, with the sensitivity, the
    specificity and both predictive values.

    For a queue, it says what the queue did with the rows of a period: each limit with its
    verdict, the errors over time, the figures of each class, model and reviewer, how long
    rows waited, and what was changed. It also reads the storage of a labelling job.

    The page needs no other file, script or network. See :doc:`/report`.

    Parameters
    ----------
    model : fitted classifier with ``predict_proba``, or ReviewQueue
        An abstainer, also at the end of a pipeline, in a search or frozen. Any other
        classifier answers every row. A queue needs no model, and takes only `title`,
        `start` and `stop`.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        Rows that were used neither to fit the model nor to choose its threshold.
    y : array-like of shape (n_samples,)
        Their true labels.
    by : str, int, list of str, callable or array-like of shape (n_samples,), default=None
        The kinds of row to compare: the name or position of a column of X, a list of
        names, a function from X to a label for each row, or those labels.
    title : str, default=None
        The heading of the page.
    baseline : fitted classifier, default=None
        Another model, such as the one in use. The page says which is better on these
        rows, by what you asked for: the model's costs, limits or gamma, or else the
        baseline's.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights, for every share on the page. A limit that was fitted with weights
        gets a verdict only with them.
    groups : array-like of shape (n_samples,), default=None
        Labels of related rows, such as the patient of each visit. Every interval then
        counts groups, and not rows. A row without a label is a group of its own. A
        guarantee that was fitted with groups gets a verdict only with them.
    start, stop : datetime, date or ISO text, default=None
        For a queue, the rows that were routed from `start` until just before `stop`. A
        time without a zone is in UTC.

    Returns
    -------
    report
        An object that a notebook shows as the page. Its ``html`` is the page as a
        string, and ``save(path)`` writes that to a file.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn_humble import ThresholdAbstainer
    >>> from sklearn_humble.report import make_report
    >>> X, y = load_iris(return_X_y=True)
    >>> model = ThresholdAbstainer(GaussianNB(), threshold=0.9).fit(X[::2], y[::2])
    >>> report = make_report(model, X[1::2], y[1::2], title="Sorting irises")
    >>> "<h1>Sorting irises</h1>" in report.html
    True
    """

    if isinstance(model, ReviewQueue):
        given = {
            "X": X,
            "y": y,
            "by": by,
            "baseline": baseline,
            "sample_weight": sample_weight,
            "groups": groups,
        }
        _refuse(given, "A report on a queue comes from the queue's own records")
        figures = QueueFigures.of(model, start, stop)
        heading = "What the queue decided"
        if figures.status.job is not None:
            heading = "What people labelled"
        about, sections = queue_page(figures)
    else:
        if not hasattr(model, "predict_proba"):
            raise TypeError(
                "make_report needs a classifier with predict_proba or a ReviewQueue, got "
                f"{model!r}."
            )
        if X is None or y is None:
            raise TypeError("A report on a model needs labelled rows, as X and y.")
        _refuse({"start": start, "stop": stop}, "A report on a model covers all rows of X")
        heading = "What the model decides"
        cases = Cases(model, X, y, sample_weight, groups)
        about, sections = model_page(ModelFigures.of(cases, by, baseline))
    if title is not None:
        heading = str(title)
    made = f"Made on {date.today().isoformat()} with sklearn-humble {__version__}."
    top = fill("<h1>{}</h1><p>{}</p>", heading, small_print(joined([about, made], " ")))
    return _Report(heading, scoped([top, *sections]))


def _refuse(arguments: dict[str, object], reason: str) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise TypeError(f"{reason}, so it takes no {' and no '.join(given)}.")
