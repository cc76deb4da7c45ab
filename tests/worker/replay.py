"""Runs pickled steps on native libraries. A process of its own, without torch, as a sanitizer must be loaded first."""

import pickle
import sys

from mortise_worker.runners.native.runner import NativeRunner

if __name__ == "__main__":
    cases, pages, steps = pickle.load(sys.stdin.buffer)
    results = [
        [runner.step(chunks) for chunks in steps]
        for library, layout, tensors, bits in cases
        for runner in [NativeRunner(library, layout, tensors.get, pages, bits, threads=3)]
    ]
    pickle.dump(results, sys.stdout.buffer)
