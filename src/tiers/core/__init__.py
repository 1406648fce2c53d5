"""What an extender builds on: the agent, its options, and the JAX environment protocol."""
