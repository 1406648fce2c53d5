"""`phases.py AGENT ENV OPTIONS ARGUMENTS` trains once through Python, and prints where time went.

The last two are JSON: the agent's options, and keywords for `tiers.train`. "Prepare" is building
the task and loading or saving programs. Tracing that runs beside compiling counts as compiling.
"""

import time

BEGAN = time.perf_counter()

import json
import sys
from collections import defaultdict

import gymnasium  # noqa: F401
import jax

LIBRARIES = time.perf_counter() - BEGAN


def covered(spans):
    """Seconds that lie in any of the spans."""
    total, reached = 0, 0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def main(name, env, options, arguments):
    import tiers
    from tiers.core.catalogue import agent_class

    train, agent = tiers.train, agent_class(name)(**json.loads(options))
    imported, spans, reports = time.perf_counter(), defaultdict(list), []
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: spans[event.rpartition("/")[2]].append((start, end))
    )
    run = train(
        agent, env, callback=lambda _: reports.append(time.perf_counter()), **json.loads(arguments)
    )
    ended = time.perf_counter()
    started = reports[0] - run.metrics[0]["seconds"]
    compiling = spans["backend_compile_duration"]
    both = covered(
        compiling + spans["jaxpr_trace_duration"] + spans["jaxpr_to_mlir_module_duration"]
    )
    figures = {
        "libraries": LIBRARIES,
        "import": imported - BEGAN,
        "prepare": started - imported - both,
        "trace": both - covered(compiling),
        "compile": covered(compiling),
        "run": ended - started,
        "first step": started - BEGAN,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
