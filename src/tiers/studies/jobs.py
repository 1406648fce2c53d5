"""One seed of one setting: training what is missing, scoring it, and noting how it went."""

import json
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium

from tiers.core.agent import stride
from tiers.envs.goal_fitting import inferences
from tiers.envs.info_goals import with_info_goal
from tiers.envs.opening import opener_of, register
from tiers.errors import RunError, TiersError
from tiers.runs.evaluation import score
from tiers.runs.folder import RunFolder, replace_file
from tiers.runs.run import Run, load
from tiers.studies.design import Setting
from tiers.studies.provenance import Provenance, provenance_of
from tiers.training.train import Progress, resume, train

Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    setting: Setting
    seed: int

    @property
    def place(self) -> str:
        """Of its run, within the study's folder. Its result lies beside that, as PLACE.json."""
        return f"runs/{self.setting.key}/seed-{self.seed}"

    @property
    def request(self) -> list[int]:
        """What a result must answer, to be this job's."""
        setting = self.setting
        return [
            setting.steps,
            setting.episodes,
            setting.eval_seed,
            *filter(None, [setting.time_limit]),
        ]

    def is_done(self, out: Path) -> bool:
        result = read_result(out, self.place)
        return result.get("request") == self.request and "score" in result

    def note(self, out: Path, result: Result) -> None:
        (out / self.place).parent.mkdir(parents=True, exist_ok=True)
        replace_file(out / f"{self.place}.json", json.dumps(result).encode())

    def fail(self, out: Path, cause: str) -> None:
        self.note(out, read_result(out, self.place) | {"error": cause})

    def carry_out(self, out: Path, known: dict[str, Provenance] | None = None) -> None:
        """`known` keeps each setting's provenance, for a process that does several jobs."""
        inferences.disabled = True  # They were shown when the study was checked.
        began, setting, known = time.perf_counter(), self.setting, {} if known is None else known
        register(setting.registered)
        earlier = read_result(out, self.place)
        checks = earlier.get("checks", {}) if (out / self.place / "run.json").exists() else {}
        result: Result = {"checks": checks}
        stack = ExitStack()

        @cache
        def opened(goal_in_info: bool) -> gymnasium.Env:
            opener = opener_of(setting.env, setting.env_kwargs)
            return stack.enter_context(with_info_goal(opener) if goal_in_info else opener())

        def callback(progress: Progress) -> None:
            every, pace = setting.check_every, stride(progress.policy.agent)
            # A shorter run's last report may have fallen between those of this one.
            for steps in [steps for steps in checks if int(steps) % pace]:
                del checks[steps]
            if every and progress.steps % every < pace:
                # On other episodes than those of the final score.
                first = setting.eval_seed + setting.episodes
                seeds = range(first, first + setting.check_episodes)
                env = opened(progress.policy.agent.spec.goal_in_info)
                row = score(progress.policy, progress.trained, env, seeds, setting.time_limit)
                checks[str(progress.steps)] = {name: row[name] for name in ("return", "success")}
                self.note(out, result)

        try:
            if setting.key not in known:
                known[setting.key] = provenance_of(setting)
            result["provenance"] = known[setting.key]
            self.note(out, result)
            with stack:
                run = self._train(out / self.place, callback)
            asked = setting.episodes, setting.eval_seed, setting.env, setting.time_limit
            [result["score"]] = run.evaluate(*asked)["seeds"]
        except Exception as error:
            if not isinstance(error, TiersError):
                traceback.print_exc()
            self.fail(out, str(error) if isinstance(error, TiersError) else repr(error))
        else:
            seconds = earlier.get("seconds", 0) + time.perf_counter() - began
            self.note(out, {"request": self.request, "seconds": round(seconds, 2), **result})

    def _train(self, folder: Path, callback: Callable[[Progress], None]) -> Run:
        setting = self.setting
        if (folder / "run.json").exists():
            run = load(folder, setting.agent)
            if [item.steps for item in run.trained] == [setting.steps]:
                return run
            return resume(
                folder, steps=setting.steps, env=setting.env, agent=setting.agent, callback=callback
            )
        RunFolder(folder).discard()  # A kill may have left its first files.
        how = {name: getattr(setting, name) for name in ("steps", "backend", "env_kwargs")}
        return train(
            setting.agent, setting.env, seed=self.seed, out=folder, callback=callback, **how
        )


def read_result(out: Path, place: str) -> Result:
    """Empty if the job has not begun."""
    path = out / f"{place}.json"
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, TypeError, ValueError) as error:
        raise RunError(f"{path} is damaged ({error}). Delete it to score that run again.") from None
