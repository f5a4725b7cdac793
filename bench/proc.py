"""What Linux knows about a running process."""

from pathlib import Path


def cpu_seconds(process):
    """Of all its threads that are still running, to the nanosecond."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def proc_field(process, file, field):
    return int(Path(f"/proc/{process.pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0])


def megabytes(process, field="VmRSS"):
    return proc_field(process, "status", field) * 1024 / 1e6
