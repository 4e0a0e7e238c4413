from .compression import gunzipped as gunzipped
from .compression import inflated as inflated
from .compression import joined as joined
from .compression import unzstd as unzstd
from .files import SkippedInputWarning as SkippedInputWarning
from .files import cause_of as cause_of
from .span_files import message_records as message_records
