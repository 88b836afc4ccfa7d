"""rankwatch's annotations: the C API in Python. docs/api.md is the manual.

A PyTorch job needs none of them. Outside `rankwatch run` they do nothing.
"""

import os as _os

# A copy from pip is imported where a job ignores or replaces PYTHONPATH. It then takes its modules
# from the install that watches the job, as only those are sure to fit the library.
_watching = _os.path.join(_os.environ.get("RANKWATCH_PYTHON_FOLDER", ""), "rankwatch")
if _os.path.isabs(_watching) and _watching not in __path__:
    __path__.insert(0, _watching)

from ._api import *  # noqa: E402, F403
from ._api import __all__ as __all__  # noqa: E402
