"""`python -m metaseed`, for where the scripts folder is not on the path."""

import sys

from metaseed.cli import main

sys.exit(main())
