from .evaluation import Evaluation as Evaluation
from .evaluation import evaluate as evaluate
from .groups import group_value as group_value
from .groups import joined_traces as joined_traces
from .groups import warn_if_unused as warn_if_unused
from .history import training_runs as training_runs
from .labels import labelled_runs as labelled_runs
