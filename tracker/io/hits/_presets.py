"""Which preset a hits file belongs to, for where no config is given."""

from msgspec.structs import replace

from tracker.config import Config, Input, load_config, preset_names
from tracker.errors import TrackerError
from tracker.io.formats._paths import PathName
from tracker.io.hits._hits import open_hits


def fitting_preset(path: PathName, settings: Input | None = None) -> tuple[str, Config]:
    """The first on whose layers the hits lie. `settings` take the place of its `[input]` table."""
    failures = []
    for name in sorted(preset_names(), key=lambda name: name != "its2"):
        config = load_config(name)
        config = replace(config, input=settings or config.input)
        try:
            with open_hits(path, config):
                return name, config
        except TrackerError as error:
            failures.append(str(error))
    advice = "" if len(set(failures)) == 1 else ". The tracks record no config and no preset fits, so pass --config"
    raise TrackerError(failures[0] + advice)
