"""Findings, and their renderings."""
