from ._describe import write_config as write_config
from ._inspection import describe_file as describe_file, describe_passes as describe_passes
