import os
import signal

import jax
import pytest

# A forgotten axis then fails, instead of broadcasting into a wrong result.
jax.config.update("jax_numpy_rank_promotion", "raise")
# A shell starts a background job with Ctrl-C ignored, and its children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory, worker_id):
    """Empty at the start, and shared by pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str((base if worker_id == "master" else base.parent) / "cache")
