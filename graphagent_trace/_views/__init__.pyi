from .edge_list import USAGE as USAGE
from .edge_list import WAIT_KINDS as WAIT_KINDS
from .otlp_json import json_request as json_request
from .sdk_spans import readable_spans as readable_spans
from .span_fields import run_spans as run_spans
