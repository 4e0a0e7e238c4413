"""Runs a program again, and answers its model calls and tools from a record."""
