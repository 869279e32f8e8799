"""Layouts as values, and the search among them. Knows no IR."""
