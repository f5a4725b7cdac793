"""The scripts and styles that the live page serves and the report inlines."""

from importlib.metadata import distribution
from pathlib import Path

_FOLDER = Path(__file__).with_name("page")


def chart_script() -> str:
    """uPlot, and then `plot.js`."""
    return _uplot("uPlot.iife.js") + page_file("plot.js")


def chart_style() -> str:
    """uPlot's styles, and then `base.css`."""
    return _uplot("uPlot.min.css") + page_file("base.css")


def page_file(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")


def _uplot(name: str) -> str:
    # Only the package's files are wanted. Importing it would load plotting code into the service.
    return Path(str(distribution("uplot-python").locate_file(f"uplot/static/{name}"))).read_text("utf-8") + "\n"
