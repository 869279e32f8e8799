"""For each rewrite: whether it is legal, what it would gain, and why it would decline."""
