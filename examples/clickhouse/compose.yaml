# One ClickHouse server for a journal. Set CLICKHOUSE_PASSWORD first.
# It has no TLS, which is why the port is open to this machine only.
services:
  clickhouse:
    image: clickhouse/clickhouse-server:26.11
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: graphagent
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?choose a password}
    ports:
      - "127.0.0.1:8123:8123" # HTTP
    volumes:
      - runs:/var/lib/clickhouse
    configs:
      - source: quiet
        target: /etc/clickhouse-server/config.d/quiet.xml
    ulimits:
      nofile: 262144

configs:
  # A fuller log quotes queries, and so would keep the id of a user who was erased.
  quiet:
    content: |
      <clickhouse>
        <logger><level>warning</level></logger>
        <text_log remove="remove"/>
      </clickhouse>

volumes:
  runs:
