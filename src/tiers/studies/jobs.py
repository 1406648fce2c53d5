"""One seed of one setting: training what is missing, scoring it, and noting how it went."""

import json
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiers.envs.goal_fitting import inferences
from tiers.errors import RunError, TiersError
from tiers.running.folder import RunFolder, replace_file
from tiers.running.run import Run, load
from tiers.running.training import Progress, resume, train
from tiers.studies.design import Setting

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
        return [self.setting.steps, self.setting.episodes, self.setting.eval_seed]

    def is_done(self, out: Path) -> bool:
        result = read_result(out, self.place)
        return result.get("request") == self.request and "score" in result

    def note(self, out: Path, result: Result) -> None:
        (out / self.place).parent.mkdir(parents=True, exist_ok=True)
        replace_file(out / f"{self.place}.json", json.dumps(result).encode())

    def fail(self, out: Path, cause: str) -> None:
        self.note(out, read_result(out, self.place) | {"error": cause})

    def carry_out(self, out: Path, on_report: Callable[[], None] = lambda: None) -> None:
        inferences.disabled = True  # They were shown when the study was checked.
        began, setting = time.perf_counter(), self.setting
        earlier = read_result(out, self.place)
        checks = earlier.get("checks", {}) if (out / self.place / "run.json").exists() else {}
        self.note(out, {"checks": checks})

        def callback(progress: Progress) -> None:
            on_report()
            every, policy = setting.check_every, progress.policy
            if every and progress.steps % every < policy.agent.stride:
                run = Run.of_policy(policy, setting.env, setting.env_kwargs)
                # On other episodes than those of the final score.
                first = setting.eval_seed + setting.episodes
                [score] = run.evaluate(setting.check_episodes, first)["seeds"]
                checks[str(progress.steps)] = {name: score[name] for name in ("return", "success")}
                self.note(out, {"checks": checks})

        try:
            run = self._train(out / self.place, callback)
            [score] = run.evaluate(setting.episodes, setting.eval_seed, setting.env)["seeds"]
        except Exception as error:
            if not isinstance(error, TiersError):
                traceback.print_exc()
            self.fail(out, str(error) if isinstance(error, TiersError) else repr(error))
        else:
            seconds = earlier.get("seconds", 0) + time.perf_counter() - began
            result = {"request": self.request, "score": score, "seconds": round(seconds, 2)}
            self.note(out, result | {"checks": checks})

    def _train(self, folder: Path, callback: Callable[[Progress], None]) -> Run:
        setting = self.setting
        if (folder / "run.json").exists():
            run = load(folder)
            if [item.steps for item in run.trained] == [setting.steps]:
                return run
            return resume(folder, steps=setting.steps, env=setting.env, callback=callback)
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
