"""Runs as they are stored and sent: journals, OpenTelemetry spans, OTLP and Jaeger JSON."""
