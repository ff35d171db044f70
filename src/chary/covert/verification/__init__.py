"""Catching a lab that cheats, and bounding the loss of a model whatever the labs did."""
