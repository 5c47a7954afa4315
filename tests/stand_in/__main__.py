"""`tracker` on the stand-in. The first argument has the settings of the GPU:

PYTHONPATH=tests python -m stand_in '{"memory": 1000000000}' run hits.root -o tracks.root
"""

import json
import sys

from stand_in.driver import installed
from stand_in.gpu import Gpu
from tracker.cli import main

installed().plug_in(Gpu(**json.loads(sys.argv[1])))
sys.exit(main(sys.argv[2:]))
