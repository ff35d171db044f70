"""The running monitor: clients, budgets and notices."""
