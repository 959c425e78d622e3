"""Initialization, local search among optima, and model selection."""
