"""Prints the program, and holds the files that every exported package has."""
