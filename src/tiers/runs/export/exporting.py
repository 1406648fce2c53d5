"""`tiers.export`, which plays the model against the policy before it writes it."""

from functools import reduce
from importlib.util import find_spec
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tiers.envs import stepping
from tiers.envs.masks import mask_reader
from tiers.envs.opening import EnvLike
from tiers.errors import OptionError, RunError
from tiers.runs.folder import blame, replace_file
from tiers.runs.policy import Policy
from tiers.runs.run import Run, load
from tiers.spaces.observations import leaves_of

_EPISODES, _MOST_STEPS, _TOLERANCE = 3, 1000, 1e-4


def export(
    run: Run | str | Path,
    out: str | Path | None = None,
    *,
    index: int = 0,
    env: EnvLike | None = None,
) -> Path:
    """Writes the policy of `run.seeds[index]` as one ONNX file: by default, in the run's folder.

    `env` is needed where the run cannot name its environment.
    """
    if not all(map(find_spec, ("onnx", "onnxruntime"))):
        raise OptionError("Exporting needs the extra `onnx`: pip install 'tiers[onnx]'.")
    from tiers.runs.export.model import input_paths, model_of

    run = run if isinstance(run, Run) else load(run)
    path = Path(out or (run.folder or Path()) / "policy.onnx").expanduser()
    if path.suffix.lower() != ".onnx":
        raise OptionError(f"An exported policy's name must end in .onnx, not {path.name!r}.")
    policy = run.policy(index)
    with run.opener(env)() as opened:
        run.check_spaces(opened)
        model = model_of(policy, opened.observation_space).SerializeToString()
        paths = input_paths(opened.observation_space, run.agent.spec)
        _check(model, paths, policy, opened)
    with blame("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, model)
    return path


def _check(model: bytes, paths: dict[str, Any], policy: Policy, env: gymnasium.Env) -> None:
    import onnxruntime

    from tiers.runs.export.model import MASK

    quiet, mask_of = onnxruntime.SessionOptions(), mask_reader(env, policy.agent.layout)
    quiet.log_severity_level = 3  # It warns of an input that may be left out.
    try:
        session = onnxruntime.InferenceSession(model, quiet, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common class.
        raise RunError(f"ONNX Runtime cannot run this policy: {error}") from error
    leaves = dict(leaves_of(env.observation_space))
    allowed = _TOLERANCE * np.max(np.abs([1, *getattr(policy.agent.spec.actions, "high", ())]))
    for seed in range(_EPISODES):
        observation, info = stepping.begin(env, seed)
        state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
        policy.reset()
        for step in range(_MOST_STEPS):
            inputs = {
                name: np.asarray(reduce(getitem, at, observation), leaves[at].dtype)[None]
                for name, at in paths.items()
            }
            if (mask := mask_of(info)) is not None:
                inputs[MASK] = mask[None]
            [found], state = session.run(None, inputs | {"state": state})
            if not np.allclose(found, action := policy(observation, mask), 0, allowed):
                raise RunError(
                    f"Nothing was written: at step {step} from seed {seed}, the exported policy "
                    f"chose {found} and the trained one {action}."
                )
            observation, _, terminated, truncated, info = stepping.step(env, action)
            if terminated or truncated:
                break
