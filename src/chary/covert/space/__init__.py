"""What can be made: factors, their levels, and the rules that rule combinations out."""
