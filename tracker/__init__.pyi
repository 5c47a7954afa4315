from . import analysis as analysis, stages as stages
from .alignment import align as align
from .config import Config as Config, load_config as load_config
from .errors import TrackerError as TrackerError
from .io import config_for as config_for, read_hits as read_hits
from .pipeline import (
    Pipeline as Pipeline,
    Result as Result,
    reconstruct as reconstruct,
    release_memory as release_memory,
)
from .quality import evaluate as evaluate
from .simulation import simulate as simulate

__version__: str
