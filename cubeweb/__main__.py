import sys

from cubeweb.cli import main

sys.exit(main())
