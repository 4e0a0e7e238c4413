# Jaeger for one machine. It keeps traces in memory, so they go when it stops.
# It has no login, which is why the ports are open to this machine only.
services:
  jaeger:
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.20.0
    ports:
      - "127.0.0.1:16686:16686" # the UI and its API
      - "127.0.0.1:4317:4317" # OTLP over gRPC
      - "127.0.0.1:4318:4318" # OTLP over HTTP
