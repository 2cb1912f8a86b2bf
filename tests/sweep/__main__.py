"""`python -m tests.sweep [names...] [--size large] [--jobs 16] [--json PATH] ...`"""

import sys

from tests.sweep.run import main

if __name__ == "__main__":
    sys.exit(main())
