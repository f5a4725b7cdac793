"""What Linux knows about a running process."""

import time
from pathlib import Path


def cpu_seconds(process):
    """Of all its threads, past and present, to the nanosecond."""
    return time.clock_gettime(~process.pid << 3 | 2)  # the id that clock_getcpuclockid(3) would give


def main_thread_seconds(process):
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def proc_field(process, file, field):
    return int(Path(f"/proc/{process.pid}/{file}").read_text().split(f"\n{field}:")[1].split()[0])


def megabytes(process, field="VmRSS"):
    return proc_field(process, "status", field) * 1024 / 1e6
