"""From what the user asks for to a cover and a budget."""
