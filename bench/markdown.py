"""Results as Markdown tables, printed as they come and written into the docs."""

import os
import platform
import re
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
_END = "<!-- end -->"
_lines = []  # of the tables since the present section began


@contextmanager
def section(name, page="performance.md"):
    """The tables made inside it replace what stands between `<!-- name -->` and the next `<!-- end -->` in the page.

    Their titles are only printed. If the benchmark fails, the page stays as it was.
    """
    path = DOCS / page
    _around(path, name)  # so that a missing mark is found before the benchmark has run
    _lines.clear()
    yield
    before, after = _around(path, name)
    path.write_text("\n".join([before, *_lines, "", after]))


@contextmanager
def timings(name):
    """A section of the page of costs, which ends by saying on what it was measured."""
    with section(name):
        began, busy = time.monotonic(), _busy_seconds()
        yield
        cores = (_busy_seconds() - busy) / (time.monotonic() - began)
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
        _lines.extend(["", f"*{models[0]}, with {cores:.1f} of {os.cpu_count()} cores busy on average.*"])


def _busy_seconds():
    user, nice, system, _, _, irq, soft_irq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def _around(path, name):
    """The page up to the end of the section's first mark, and from the start of its last."""
    before, start, rest = path.read_text().partition(f"<!-- {name} -->")
    _, end, after = rest.partition(_END)
    if not end:
        raise SystemExit(f"{path} needs the lines <!-- {name} --> and {_END}, where the table is to go.")
    return before + start, end + after


def table(title, *columns):
    print(f"\n{title}\n")
    _lines.append("")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    line = "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"
    _lines.append(line)
    print(line, flush=True)


def spread(runs, digits=1):
    """The median of several runs, and their range."""
    median, least, most = (f"{each(runs):,.{digits}f}" for each in (statistics.median, min, max))
    return f"{median} ({least} to {most})"
