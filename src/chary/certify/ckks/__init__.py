"""Everything that touches SEAL. `secret` is the client's side and `evaluator` the server's."""
