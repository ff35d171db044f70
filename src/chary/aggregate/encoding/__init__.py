"""Between users' updates and the integer words that are masked and summed."""
