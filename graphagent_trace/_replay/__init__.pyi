from .answering import Options as Options
from .block import Session as Session
from .block import checked_options as checked_options
from .block import tracing as tracing
from .calling import recorded_calls as recorded_calls
from .calling import steps_of as steps_of
from .connections import Guard as Guard
from .values import NotRestorable as NotRestorable
