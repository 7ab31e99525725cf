"""Views that need a kernel."""
