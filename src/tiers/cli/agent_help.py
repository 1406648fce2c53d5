"""How `tiers train AGENT --help` opens, and in which group each option stands."""

from tiers.core.catalogue import AGENTS

# An example's arguments, and the options that matter most.
_OPENINGS = {
    "hac": ("MountainCarContinuous-v0 --levels 3", "levels horizon goal subgoal"),
    "hierq": ("tiers/FourRooms-v0 --levels 2", "levels horizon target"),
    "hdqn": ("tiers/CraftingWorld-v0", "subgoals find horizon discover"),
    "hiro": ("tiers/PendulumGoal-v0", "horizon goal subgoal reward"),
    "planner": ("PointMaze_Large-v3 --steps 100000", "goal subgoal cell"),
    "needs": ("tiers/Courier-v0 --needs safe on_time", "needs slack signals acting_agent"),
    "tla": ("Pendulum-v1", "period handover_cost"),
    "q": ("Taxi-v4", "epsilon epsilon_steps initial_value"),
    "dqn": ("CartPole-v1", "hidden learning_rate epsilon_steps"),
    "td3": ("Pendulum-v1", "hidden noise updates_per_step"),
    "ppo": ("CartPole-v1", "hidden learning_rate envs"),
}
MAIN, RUN = "the options that matter most", "the run"
# By a word in the option's name. The first that fits holds.
_KINDS = {
    RUN: "envs rollout report_every frozen",
    "networks": "hidden activation layer_norm network dueling",
    "exploration": "noise random epsilon warmup stall",
    "learning": "learning_rate optimizer decay updates averaging target_rate batch replay discount "
    "learner critics policy_delay action_penalty normalise double action_gap",
}
GROUPS = MAIN, "the algorithm", "exploration", "networks", "learning", RUN


def opening(name: str) -> str:
    if name not in _OPENINGS:
        return f"Train {name} and save the run."
    return f"{AGENTS[name][1]}.\n\n  tiers train {name} {_OPENINGS[name][0]}"


def group_of(agent: str, option: str) -> str:
    if option in _OPENINGS.get(agent, ("", ""))[1].split():
        return MAIN
    fitting = (kind for kind, words in _KINDS.items() if any(w in option for w in words.split()))
    return next(fitting, "the algorithm")
