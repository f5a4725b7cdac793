"""Rewrites the main tables of docs/performance.md, in about ten minutes of an idle machine.

Run: python -m bench.costs
It needs Linux, Mosquitto, Node.js and npm.
"""

import subprocess
import sys

# Each is a process of its own, since a child's peak memory starts at its parent's.
BENCHMARKS = ("live node_red sizes memory latency flood", "tables --only peer", "report long_table")

if __name__ == "__main__":
    for each in BENCHMARKS:
        subprocess.run([sys.executable, "-m", *f"bench.{each}".split()], check=True)
