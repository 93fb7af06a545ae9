"""`python -m planner`, for environments whose scripts are not on the PATH."""

import sys

from planner.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
