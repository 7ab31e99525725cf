"""What a kernel and a whole design cost in cycles."""
