"""A Python without the modules that ABSENT_MODULES names."""

import os
import sys

sys.modules.update(dict.fromkeys(os.environ["ABSENT_MODULES"].split()))
