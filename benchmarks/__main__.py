"""`python -m benchmarks [names...] [--peer torch] [--odd] [--json PATH] [--cache FOLDER]`"""

import sys

from benchmarks.run import main

if __name__ == "__main__":
    sys.exit(main())
