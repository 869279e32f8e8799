"""vyreir finds where a GPU kernel wastes memory bandwidth, and rewrites it."""

__version__ = "0.1.0"
