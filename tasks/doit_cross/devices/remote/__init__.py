"""A phone or board, driven through the agent."""
