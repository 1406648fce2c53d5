from tiers.agents.needs.agent import Needs

__all__ = ["Needs"]
