from tiers.agents.planner.agent import Planner

__all__ = ["Planner"]
