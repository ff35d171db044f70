"""Federated statistics: from each site's table to words, and from their sum to a summary."""
