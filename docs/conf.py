import sklearn_humble

project = "sklearn-humble"
release = sklearn_humble.__version__
html_show_copyright = False

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "matplotlib.sphinxext.plot_directive",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates"]
templates_path = ["_templates"]
default_role = "literal"
autodoc_typehints = "none"
numpydoc_show_class_members = False

plot_formats = ["png"]
plot_include_source = True
plot_html_show_source_link = plot_html_show_formats = False
plot_rcparams = {"figure.figsize": (7, 4), "figure.constrained_layout.use": True}
plot_apply_rcparams = True

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
# With a second sidebar, lines of code do not fit on a laptop's screen.
html_theme_options = {"secondary_sidebar_items": [], "navbar_center": []}
html_sidebars = {"**": ["globaltoc.html"]}

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "ignore_pattern": "benchmarks",
    # Those in examples/research/ take minutes. contributing.rst says how to run them too.
    "filename_pattern": r"examples[/\\]+plot_\w+\.py$",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}
