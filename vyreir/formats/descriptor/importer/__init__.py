"""
The stages of reading a descriptor.

`located_json` decodes it, `steps` checks each op's shape and finds what each construct changes,
and `kernel` makes the ops, with `arithmetic` for scalars and `variables` for SSA form.
"""
