"""Reads files of spans, in every form that we take, into runs."""
