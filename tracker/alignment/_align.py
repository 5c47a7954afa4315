"""The whole alignment: from hits to the table of constants."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from tracker.alignment._beam_frame import in_beam_frame
from tracker.alignment._inputs import Hits, Input, configs_of, listed, read_input
from tracker.alignment._modules import ModuleSurvey, continued
from tracker.alignment._result import Alignment
from tracker.alignment._rounds import Rounds
from tracker.alignment._verdict import chi2_by_input
from tracker.config import Config, alignment_table_of
from tracker.io import PathName, SpillFile, listing, reserved

_POOR_CHI2 = 2.0  # With a larger median chi2 / ndf, the modules or the config are not what the fit takes them for.


def align(
    hits: Hits | Sequence[Hits],
    config: Config | None = None,
    *,
    field_off: Hits | Sequence[Hits] | None = None,
    mille: PathName | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    progress: bool = False,
) -> Alignment:
    """Find the three shifts and the three rotations of each module, from hits that have the column `module`.

    `hits` and `field_off` are files, arrays or simulations, or lists of them. The latter were taken without a field.
    Without a `config`, each has the one that it records. `mille` names a file for Millepede II's input.

    >>> found = tracker.align("hits.root", tracker.load_config("its2"), field_off="field_off.root")
    >>> found.save("alignment.csv", report="alignment.html")
    >>> config = tracker.load_config("its2", {"alignment.file": "alignment.csv"})
    """
    on, off = listed(hits), listed(field_off)
    with reserved({"Mille file": mille}, [own for own in on + off if isinstance(own, str)], overwrite) as scratch:
        return aligned_detector(on, off, config, {}, scratch.get("Mille file"), threads, progress)


def aligned_detector(
    on: Sequence[Hits],
    off: Sequence[Hits],
    config: Config | None,
    overrides: Mapping[str, Any],
    mille: Path | None,
    threads: int | None,
    progress: bool,
) -> Alignment:
    """`overrides` change the configs that the inputs record."""
    configs = configs_of(on, off, config, overrides)
    with ExitStack() as stack:
        file = stack.enter_context(closing(SpillFile(on[0] if isinstance(on[0], str) else "the hits array")))
        survey = ModuleSurvey(configs[0].layers)
        inputs = [read_input(hits, own, file, survey.add) for hits, own in zip([*on, *off], configs, strict=True)]
        nominal = survey.table(listing([own.name for own in inputs], 3))
        earlier = alignment_table_of(configs[0].alignment)
        start, unseen = continued(nominal, earlier)
        rows = start.joined(unseen).rows_of(start.module, start.layer)
        to_mille = (stack.enter_context(mille.open("wb")), rows) if mille else None
        rounds = Rounds(inputs, start, None if earlier is None else start.errors, threads, progress, to_mille)
        rounds.run()

    fit, modules = rounds.fit, rounds.bodies.modules
    errors, tracks = rounds.errors[modules], fit.tracks[modules]
    motions, note = in_beam_frame(fit, inputs, rounds.errors[rounds.bodies.beams])
    table = replace(start, constants=start.constants + motions[modules], errors=errors, tracks=tracks)
    for warning in _warnings(inputs, rounds):
        warnings.warn(warning, stacklevel=3)
    lines = [
        f"{own.name}: {own.n_frames:,} frames, {count:,} tracks" + ", field off" * own.config.field.is_off
        for own, count in zip(inputs, rounds.done[-1].tracks, strict=True)
    ]
    notes = [note] if note else []
    if any(layer.alignment for layer in configs[0].layers):
        notes.append("The config widens the errors. With these constants, set layers.*.alignment=0")
    return Alignment(table.joined(unseen), fit.weak, rounds.spreads, configs[0], lines, notes)


def _warnings(inputs: Sequence[Input], rounds: Rounds) -> Iterator[str]:
    for own in inputs:
        yield from own.warnings
    last = rounds.done[-1]
    if not rounds.has_converged:
        yield (
            f"the constants still moved by {last.gain**0.5:.0f} times their errors in round {len(rounds.done)}. "
            "To go on from them, align again with --set alignment.file=TABLE"
        )
    chi2s = chi2_by_input(rounds.agreements)
    if poor := {inputs[number].name: chi2 for number, chi2 in chi2s.items() if chi2 > _POOR_CHI2}:
        yield (
            f"{listing(list(poor), 3)}: the aligned tracks have a median chi2/ndf of {max(poor.values()):.1f}, so the "
            "constants may be wrong. Check the field, the material and the resolutions, and that each `module` is a "
            "rigid piece that has not moved meanwhile"
        )
