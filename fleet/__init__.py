"""Measure, plan, serve and audit self-hosted LLM servers over SSH, with no agent."""

__version__ = "0.1.0"
