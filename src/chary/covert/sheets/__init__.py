"""The tables that go to the labs and come back."""
