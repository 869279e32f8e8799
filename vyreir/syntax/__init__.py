"""`.vyre` text to ops, by `grammar/vyre.lark`, and ops back to text."""
