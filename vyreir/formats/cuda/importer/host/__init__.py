"""
Every launch of a file, for the audit.

The host's code is run with unknowns: `state` has its values, `expressions` and `statements` its
rules, and `walk` starts it. `distinct` makes configurations of the launches that it meets. All of
this is a likely reading, which may decide gain. What must be sure is in `../launches.py`.
"""
