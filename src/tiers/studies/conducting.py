"""Doing what a study's folder still lacks."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from tiers.errors import RunError
from tiers.running.folder import RunFolder, replace_file
from tiers.studies.design import Design
from tiers.studies.jobs import Job, read_result
from tiers.studies.on_cores import on_cores

MANIFEST = "study.json"


def conduct(design: Design, out: Path, ray: str | None, say: Callable[[str], object]) -> None:
    # Seed by seed, so that a study cut short has some of every setting.
    jobs = [Job(setting, seed) for setting in design.settings for seed in setting.seeds]
    jobs.sort(key=lambda job: job.seed - job.setting.seeds[0])
    if not (out / MANIFEST).exists():
        RunFolder(out).check_unused()
    for job in jobs:
        if (done := read_result(out, job.place).get("request", [0])[0]) > job.setting.steps:
            raise RunError(
                f"{job.setting.label} on {job.setting.env_name} has {done:,} steps in {out}, more "
                "than are now asked for. Choose another out."
            )
    with ExitStack() as stack:
        carry_out = on_cores
        if ray is not None:
            from tiers.studies.on_ray import connected, on_ray

            stack.enter_context(connected(ray))
            carry_out = on_ray
        stack.enter_context(RunFolder(out).locked())
        replace_file(out / MANIFEST, json.dumps(_manifest(design), indent=1).encode())
        missing = [job for job in jobs if not job.is_done(out)]
        say(f"{len(jobs)} runs, {len(missing)} to do")
        for count, job in enumerate(stack.enter_context(closing(carry_out(missing, out))), 1):
            name = f"{job.setting.label} on {job.setting.env_name}, seed {job.seed}"
            say(f"{count}/{len(missing)}  {name}: {_outcome(read_result(out, job.place))}")


def _manifest(design: Design) -> dict[str, object]:
    settings = [
        {
            "env": setting.env_name,
            "agent": setting.label,
            "threshold": setting.threshold,
            "request": Job(setting, 0).request,
            "runs": {seed: Job(setting, seed).place for seed in setting.seeds},
        }
        for setting in design.settings
    ]
    return {"name": design.name, "settings": settings}


def _outcome(result: dict) -> str:
    if "error" in result:
        return f"FAILED. {result['error']}"
    score = result["score"]
    success = "" if score["success"] is None else f", success {score['success']:.0%}"
    return f"return {score['return']:.1f}{success}"
