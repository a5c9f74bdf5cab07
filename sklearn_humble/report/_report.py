"""The public function, and the object that it returns."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from .._inputs.groups import By
from .._inputs.types import Estimator, Features, Labels
from ._facts import gather
from ._markup import document
from ._page import page


@dataclass(frozen=True)
class _Report:
    """A report: `html` is the whole page, `save` writes it, and a notebook shows it."""

    _title: str
    _body: str = field(repr=False)

    @property
    def html(self) -> str:
        """The page, as a complete HTML document."""
        return document(self._title, self._body)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to a file."""
        Path(path).write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        return f"<report {self._title!r}: see its html, or save it>"

    def _repr_html_(self) -> str:
        return self._body


def make_report(
    model: Estimator,
    X: Features,
    y: Labels,
    *,
    by: By | Labels = None,
    title: str | None = None,
    baseline: Estimator = None,
) -> _Report:
    """Describe a model's decisions on one HTML page, for a reader without statistics.

    The page opens with each target of the model, and whether these rows show it kept or
    broken. It says how many rows are answered and how often wrongly, also over time, how
    that compares with answering all, what other budgets would give, why rows are abstained
    on, and which classes and groups fare worst. It needs no other file, script or network.

    See :doc:`/report`.

    Parameters
    ----------
    model : fitted classifier with ``predict_proba``
        An abstainer, also at the end of a pipeline, in a search or frozen. Any other
        classifier answers every row.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        Rows that were used neither to fit the model nor to choose its threshold.
    y : array-like of shape (n_samples,)
        Their true labels.
    by : str, int, callable or array-like of shape (n_samples,), default=None
        The groups to compare: the name or position of a column of X, a function from X
        to a label for each row, or those labels.
    title : str, default=None
        The heading of the page.
    baseline : fitted classifier, default=None
        Another model, such as the one in use. The page says which is better on these
        rows, and by how much.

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
    title = "What the model decides" if title is None else str(title)
    return _Report(title, page(title, gather(model, X, y, by, baseline)))
