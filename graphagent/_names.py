"""The attributes, tags and results that mean something to the views."""

# Attributes of a Map, or of another framework's batch
MAP_ITEMS = "map.items"
MAP_CONCURRENCY = "map.concurrency"
MAP_FAILED = "map.failed"

ROUTER_CHOICES = "router.choices"
UNWIRED_ACTION = "unwired_action"

FUNCTION_NAME = "code.function.name"
IS_TASK = "is_task"
TOOL_INFERRED = "tool.inferred"
CONVERTED_FROM = {"input": "input.converted_from", "output": "output.converted_from"}
"""Each names the type of a value whose record is not that value exactly."""

# Attributes that count or mark a loss
CONTENT_CUT = "content.cut"
CONTENT_SHED = "content.shed"
DROPPED_AFTER = "dropped_after"
DROPPED_ATTRIBUTES = "dropped_attributes"
DROPPED_KEYS = "dropped_keys"
DROPPED_WAITS = "dropped_waits"
HIDDEN_SPANS = "hidden_spans"
UNPLACED_CALLS = "unplaced_calls"

# Tags
SESSION_ID = "session.id"
USER_ID = "user.id"

INTERRUPT = "interrupt"
"""The result of a step that paused its run, to be resumed by another."""

SECRET = "[secret]"
"""Stands where a credential was."""

CONTENT_FIELDS = ("input", "output")

# A key of an open step's metadata, by which observers avoid making a second span of it
MIRRORS_SPAN = "mirrors_span"
