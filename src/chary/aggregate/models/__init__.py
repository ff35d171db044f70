"""Users' models: their tensors, their files, and bounds that suit them."""
