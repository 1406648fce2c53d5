"""`phases.py AGENT ENV OPTIONS ARGUMENTS` trains once through Python, and prints where time went.

The last two are JSON: the agent's options, and keywords for `tiers.train`.
"""

import time

BEGAN = time.perf_counter()

import json
import sys
from collections import Counter

import gymnasium  # noqa: F401
import jax

LIBRARIES = time.perf_counter() - BEGAN


def main(name, env, options, arguments):
    import tiers
    from tiers.agents import agent_class

    train, agent = tiers.train, agent_class(name)(**json.loads(options))
    imported, spent, reports = time.perf_counter(), Counter(), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: spent.update({event.rpartition("/")[2]: seconds})
    )
    run = train(
        agent, env, callback=lambda _: reports.append(time.perf_counter()), **json.loads(arguments)
    )
    ended = time.perf_counter()
    started = reports[0] - run.metrics[0]["seconds"]
    compiling = spent["backend_compile_duration"]
    figures = {
        "libraries": LIBRARIES,
        "import": imported - BEGAN,
        "trace": started - imported - compiling,
    }
    print(
        json.dumps(
            figures | {"compile": compiling, "run": ended - started, "first step": started - BEGAN}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
