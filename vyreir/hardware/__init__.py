"""Targets as tables, and the cost of one warp's request. Knows no IR."""
