"""Durations, tokens and cost as OpenTelemetry metrics."""
