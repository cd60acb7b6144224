"""A user's corrections to a built ground."""
