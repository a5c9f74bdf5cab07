import ast
from pathlib import Path

from sklearn_humble import report
from sklearn_humble.report._page.markup import bold, fill, joined

SOURCES = sorted(Path(report.__file__).parent.glob("_page/*.py"))


def calls_of(name, path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return [call for call in calls if getattr(call.func, "id", None) == name]


def test_text_is_escaped_once_however_deep_it_lies():
    inner = joined([bold("<a> & {0}"), "", "\x1b"], " < ")
    expected = "<p><b>&lt;a&gt; &amp; {0}</b> &lt; \\x1b</p>"
    assert fill("<p>{}</p>", inner).source == expected


def test_no_text_gets_round_the_escaping():
    templates = [call.args[0] for path in SOURCES for call in calls_of("fill", path)]
    assert templates
    assert all(isinstance(template, ast.Constant) for template in templates)
    assert [path.name for path in SOURCES if calls_of("Html", path)] == ["markup.py"]
