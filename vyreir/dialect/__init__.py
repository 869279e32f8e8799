"""The `vyre` dialect: types, attributes, ops, the verifier and the meaning of scalar ops."""
