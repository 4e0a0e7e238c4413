"""Starts a program in a fresh interpreter, with tracing on."""
