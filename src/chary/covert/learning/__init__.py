"""Learning a sparse Walsh-Hadamard model from uniform rows, with or without relations."""
