from .instrument import all_adapters as all_adapters
from .support.children import call_in_spawned_children as call_in_spawned_children
from .support.patcher import Function as Function
from .support.setup import Setup as Setup
from .support.tracing import Tracing as Tracing
from .wire.hosts import checked_hosts as checked_hosts
from .wire.unread import REMEDIES as REMEDIES
from .wire.unread import unread as unread
