"""Doing what a study's folder still lacks."""

import json
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

from tiers.core.agent import stride
from tiers.core.option_data import as_data
from tiers.errors import RunError
from tiers.runs.folder import RunFolder, blame, replace_file
from tiers.runs.run import load
from tiers.studies.design import Design
from tiers.studies.jobs import Job, read_result
from tiers.studies.on_cores import on_cores, provenances
from tiers.studies.provenance import Provenance, change_between, digest

MANIFEST = "study.json"


def conduct(design: Design, out: Path, ray: str | None, say: Callable[[str], object]) -> None:
    # Seed by seed, so that a study cut short has some of every setting.
    jobs = [Job(setting, seed) for setting in design.settings for seed in setting.seeds]
    jobs.sort(key=lambda job: job.seed - job.setting.seeds[0])
    if not (out / MANIFEST).exists():
        RunFolder(out).check_unused()
    outdated = _outdated(jobs, out)
    for job in jobs:
        if (
            job.place not in outdated
            and (done := read_result(out, job.place).get("request", [0])[0]) > job.setting.steps
        ):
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
        _set_aside(outdated, out, say)
        missing = [job for job in jobs if not job.is_done(out)]
        say(f"{len(jobs)} runs, {len(missing)} to do")
        for number, job in enumerate(stack.enter_context(closing(carry_out(missing, out))), 1):
            name = f"{job.setting.label} on {job.setting.env_name}, seed {job.seed}"
            say(f"{number}/{len(missing)}  {name}: {_outcome(read_result(out, job.place))}")


def _outdated(jobs: list[Job], out: Path) -> dict[str, str]:
    """By place, why each run in the folder is no longer what its job would give."""
    outdated = {}
    begun = [job for job in jobs if job.is_done(out) or (out / job.place / "run.json").exists()]
    now = provenances({job.setting.key: job.setting for job in begun}) if begun else {}
    for job in begun:
        result, new = read_result(out, job.place), now.get(job.setting.key)
        change: str | None = "it can no longer be built"
        if new is None or (
            change := change_between(result.get("provenance") or _shown(job, out, new), new)
        ):
            outdated[job.place] = f"{job.setting.label} on {job.setting.env_name}: {change}"
    return outdated


def _shown(job: Job, out: Path, new: Provenance) -> Provenance:
    """As much as a run without a provenance shows of one."""
    run, every = load(out / job.place, job.setting.agent), job.setting.check_every
    checked = {int(steps) for steps in read_result(out, job.place).get("checks", ())}
    due = {
        row["steps"] for row in run.metrics if every and row["steps"] % every < stride(run.agent)
    }
    shown = {"options": digest(as_data(run.agent)), "task": run.origin.identity._asdict()}
    return shown | {"checks": new["checks"] if checked == due else "others"}


def _set_aside(outdated: dict[str, str], out: Path, say: Callable[[str], object]) -> None:
    """Nothing is deleted."""
    if not outdated:
        return
    aside = next(path for n in count(1) if not (path := out / "superseded" / str(n)).exists())
    with blame("write", aside):
        for place in outdated:
            (aside / place).parent.mkdir(parents=True, exist_ok=True)
            # The run goes last, since a result without one would pass for done.
            for name in (f"{place}.json", place):
                if (out / name).exists():
                    (out / name).rename(aside / name)
    for reason in dict.fromkeys(outdated.values()):
        say(f"{reason}. Its runs are made again, and the old ones are now in {aside}")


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
