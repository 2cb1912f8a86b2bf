"""The derivatives that users call, and those that they define."""
