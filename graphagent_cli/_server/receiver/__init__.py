"""Takes OTLP over HTTP into a folder, where `load` reads it."""
