"""Whether `reconstruct` slows down in a process that idles between calls, as a notebook does, and why.

After each pause it times a yardstick and then one call. The yardstick is a NumPy loop that stays in the L1 cache and
has nothing to do with tracks. If both slow down, and no more pages are faulted in, the core itself has become slower.
"""

import resource
import time

import numpy as np
from _inputs import KINDS, parser_for

import tracker
from tracker.bench._hardware import processor
from tracker.bench._report import markdown_table

PAUSES = (0, 0, 0, 2, 0, 5, 0, 10, 0, 20, 0)


def yardstick() -> float:
    values, began = np.ones(4000, np.float32), time.process_time()
    for _ in range(10_000):
        np.multiply(values, values, out=values)
    return time.process_time() - began


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("hits", nargs="?")
    parser.add_argument("--config", default="its2")
    args = parser.parse_args()
    config = tracker.load_config(args.config)
    hits = tracker.read_hits(args.hits, config) if args.hits else tracker.simulate(config, **KINDS["pp"]).hits
    for _ in range(3):
        tracker.reconstruct(hits, config, "cpu", threads=1)

    rows = []
    for pause in PAUSES:
        time.sleep(pause)
        plain = yardstick()
        faults, began = resource.getrusage(resource.RUSAGE_SELF).ru_minflt, time.process_time()
        tracker.reconstruct(hits, config, "cpu", threads=1)
        seconds, faults = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        rows.append([str(pause), f"{1e3 * plain:.1f}", f"{1e3 * seconds:.0f}", str(faults)])
    print(f"{processor()}, one thread.\n")
    print(markdown_table(["Pause, s", "Yardstick, CPU ms", "reconstruct, CPU ms", "Page faults"], rows))


if __name__ == "__main__":
    main()
