"""The providers' APIs, one module for each: what a request asks, and what its reply says.

This runs on the traced program's threads, so it does no I/O and imports little. Reading never
raises on data of another shape.
"""

from .exchange import (
    Reply,
    Request,
    is_model_url,
    polled_response_id,
    provider_at,
    read_reply,
    read_request,
    write_reply,
)

__all__ = [
    "Reply",
    "Request",
    "is_model_url",
    "polled_response_id",
    "provider_at",
    "read_reply",
    "read_request",
    "write_reply",
]
