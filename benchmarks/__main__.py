"""`python -m benchmarks [families or names...] [--peer torch] [--odd] [--scale F] [--json PATH] ...`"""

import sys

from benchmarks.run import main

if __name__ == "__main__":
    sys.exit(main())
