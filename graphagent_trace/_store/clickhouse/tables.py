"""The tables of a journal in ClickHouse. A change to them needs a new version, and a sample.

Each replaces rows of an equal key, so an insert that is repeated stores nothing twice.
"""

VERSION = 1
RUNS, RECORDS, SCORES = "graphagent_runs", "graphagent_records", "graphagent_scores"
ERASURES = "graphagent_erasures"
COMMENT = "graphagent tables, version "

NUMBER, TEXT, JSON = 1, 2, 3
"""The kinds of value, in the order in which they sort. A score that was taken back has 0."""

CALL_AMOUNTS = (
    *("count", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("reasoning_tokens", "estimated", "unpriced", "timed", "first_token_ns", "picodollars"),
    "unreported",
)

_NAME = "LowCardinality(String)"
_NODE = f"node {_NAME}, kind {_NAME}, service {_NAME}"


def _facts(text_type: str = "String") -> str:
    return f"Nested(field {_NAME}, kind UInt8, text {text_type}, number Nullable(Float64))"


# `first_ns` is a run's start as its writer first knew it, so that its key never changes.
# `piece` is when a piece of a record was made, in nanoseconds.
_COLUMNS = {
    RUNS: f"""
        day Date, first_ns Int64 CODEC(Delta, ZSTD), run String, revision UInt64,
        stored DateTime DEFAULT now(), record_bytes UInt64,
        trace_id String, otel_ids Array(String), caller String, name {_NAME},
        start_ns Int64 CODEC(Delta, ZSTD), duration_ns Nullable(Int64), step_count UInt64,
        failed Bool, cancelled Bool, partial Bool, guessed Bool,
        duration Nullable(Float64), tokens Nullable(Int64), whole_tokens Nullable(Int64),
        cost Nullable(Float64), whole_cost Nullable(Float64),
        common {_facts(_NAME)}, own {_facts()}, attributes {_facts()}, logged_scores {_facts()},
        steps Nested({_NODE}, flags UInt8, duration_ns Int64, own_ns Int64, critical_ns Int64),
        calls Nested(
            {_NODE}, caller {_NAME}, model {_NAME},
            {", ".join(f"{amount} Float64" for amount in CALL_AMOUNTS)}
        ),
        errors Nested(
            node {_NAME}, service {_NAME}, type {_NAME}, pattern String, message String, step UInt64
        ),
        edges Nested(source {_NAME}, target {_NAME}, kind {_NAME}, action {_NAME}, count UInt64),
        path Array({_NAME}), summary String CODEC(ZSTD(3)),
        started DateTime64(9, 'UTC') ALIAS fromUnixTimestamp64Nano(start_ns, 'UTC'),
        tags Map(String, String) ALIAS mapApply(
            (k, v) -> (substring(k, 5), v),
            mapFilter((k, v) -> k != 'caller', mapFromArrays(own.field, own.text))
        ),
        INDEX by_run run TYPE bloom_filter(0.001) GRANULARITY 1,
        INDEX by_trace otel_ids TYPE bloom_filter(0.001) GRANULARITY 1,
        INDEX by_caller caller TYPE bloom_filter(0.001) GRANULARITY 1,
        INDEX by_start start_ns TYPE minmax GRANULARITY 1,
        INDEX by_stored stored TYPE minmax GRANULARITY 1""",
    RECORDS: """
        day Date, first_ns Int64 CODEC(Delta, ZSTD), run String, piece Int64,
        lines String CODEC(ZSTD(3)), words String CODEC(ZSTD(3))""",
    SCORES: f"""
        day Date, trace String, field {_NAME}, run String, time_ns Int64,
        kind UInt8, text String, number Nullable(Float64), line String CODEC(ZSTD(3))""",
    ERASURES: "day Date DEFAULT today(), erasure String",
}
_ENGINES = {
    RUNS: "ReplacingMergeTree(revision) ORDER BY (first_ns, run)",
    RECORDS: "ReplacingMergeTree ORDER BY (first_ns, run, piece)",
    SCORES: "ReplacingMergeTree ORDER BY (trace, field, run, time_ns)",
    ERASURES: "ReplacingMergeTree ORDER BY sipHash128(erasure)",
}
# A replaced part may hold erased runs, so it goes soon. Its successor must be on disk by then.
_SETTINGS = (
    "index_granularity = 4096, index_granularity_bytes = 2097152, "
    "old_parts_lifetime = 1, cleanup_delay_period = 1, max_cleanup_delay_period = 5, "
    "cleanup_delay_period_random_add = 0, min_rows_to_fsync_after_merge = 1"
)

DEFINITIONS = {
    table: f"CREATE TABLE IF NOT EXISTS {table} ({columns}) ENGINE = {_ENGINES[table]} "
    f"PARTITION BY day SETTINGS {_SETTINGS} COMMENT '{COMMENT}{VERSION}'"
    for table, columns in _COLUMNS.items()
}
