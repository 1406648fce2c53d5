"""All that an agent knows of its environment."""

from dataclasses import dataclass, field
from typing import Any, Self

from gymnasium import spaces

from tiers.errors import TaskError
from tiers.spaces.actions import BoxActions, DiscreteActions, actions_of
from tiers.spaces.observations import Observations
from tiers.spaces.parts import MaskPart, Part, TextPart


@dataclass(frozen=True)
class Spec:
    """It is saved with the run."""

    observations: Observations
    actions: BoxActions | DiscreteActions
    # A name for each entry of the observation's `done`, if it has `wanted` and `done`.
    tasks: tuple[str, ...] = field(default=(), compare=False)
    # For each entry of a goal task's goal, the root mean square of its distance at the start.
    goal_spread: tuple[float, ...] = field(default=(), compare=False)
    # The environment gives its goal in `reset`'s info, and a plain observation.
    goal_in_info: bool = field(default=False, compare=False)
    # The needs that the task reports in its info, whether or not the agent has any.
    signals: tuple[str, ...] = field(default=(), compare=False)
    # The task says which of its discrete actions are allowed.
    masked: bool = field(default=False, compare=False)
    # For an agent within `Needs`: how many it is to keep in order.
    needs: int = field(default=0, compare=False)

    def with_mask(self, layout: Observations) -> Observations:
        """With the allowed actions at its end, if the task has a mask."""
        mask = MaskPart(("action_mask",), (self.actions.size,))
        return Observations((*layout.parts, mask)) if self.masked else layout

    @classmethod
    def of(cls, env: Any) -> Self:
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, name, None), spaces.Space):
                raise TaskError(f"{name} must be one of gymnasium.spaces, not {space!r}.")
        observations = Observations.of(env.observation_space)
        sizes = {part.path: part.size for part in observations.parts if not part.categories}
        count = sizes.get(("done",), 0) if sizes.get(("done",)) == sizes.get(("wanted",)) else 0
        given = (
            env.get_wrapper_attr("task_names")
            if count and env.has_wrapper_attr("task_names")
            else None
        )
        names = tuple(map(str, range(count) if given is None else given))
        if not len(set(names)) == len(names) == count:
            raise TaskError(f"task_names must be {count} different names, not {names}.")
        return cls(observations, actions_of(env.action_space), names)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        parts = tuple(
            (TextPart if part.get("is_text") else Part)(**_with_tuples(part))
            for part in saved["observations"]["parts"]
        )
        kind = DiscreteActions if "first" in saved["actions"] else BoxActions
        actions = kind(**_with_tuples(saved["actions"]))
        rest = _with_tuples(
            {k: v for k, v in saved.items() if k not in ("observations", "actions")}
        )
        return cls(Observations(parts), actions, **rest)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
