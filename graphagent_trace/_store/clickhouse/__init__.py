"""A journal in a ClickHouse database."""
