"""The values that a column may hold, and the checks of this tool's own arguments."""
