"""Located messages, the text they point into, and how they are shown."""

from vyreir.diagnostics.messages import (
    Diagnostic,
    Location,
    Reporter,
    Severity,
    VyreError,
    all_of,
    did_you_mean,
    one_of,
    plural,
    spelled_dims,
)
from vyreir.diagnostics.render import excerpt, printable, render, wants_colour
from vyreir.diagnostics.source import Source

__all__ = [
    "Diagnostic",
    "Location",
    "Reporter",
    "Severity",
    "Source",
    "VyreError",
    "all_of",
    "did_you_mean",
    "excerpt",
    "one_of",
    "plural",
    "printable",
    "render",
    "spelled_dims",
    "wants_colour",
]
