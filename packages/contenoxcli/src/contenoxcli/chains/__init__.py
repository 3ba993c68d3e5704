"""Chains: models, commands and other agents joined into one ACP agent."""
