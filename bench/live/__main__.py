"""Run: python -m bench.live [node_red] [sizes] [memory] [latency] [flood] [quiet] [shapes] [peers] [refit] [soak]

With no argument it runs all but `soak`. `node_red` and `peers` need Node.js and npm.
"""

import sys

from bench.live.alarms import flood, latency
from bench.live.fleets import memory, quiet, refit, shapes, sizes, soak
from bench.live.rivals import node_red, peers

PARTS = {each.__name__: each for each in (node_red, sizes, memory, latency, flood, quiet, shapes, peers, refit, soak)}

if __name__ == "__main__":
    for name in sys.argv[1:] or list(PARTS)[:-1]:
        PARTS[name]()
