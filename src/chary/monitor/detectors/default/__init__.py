"""The default detector. `betting` proves its bound on false alarms."""
