"""The one page of `report` and `ui`: Python gives every answer, and the scripts draw them.

The page asks a source for all that it shows. `assets/live_source.js` passes its questions to the
server; `assets/file_source.js` looks them up among the answers that `file` embeds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
