from tiers.agents.hdqn.agent import HDQN

__all__ = ["HDQN"]
