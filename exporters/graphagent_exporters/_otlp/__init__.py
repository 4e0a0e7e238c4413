"""Steps as OpenTelemetry spans: sent to a collector, or made on the app's own tracer."""
