"""The particles of each hit, as each layout spells them."""

from functools import cached_property

import numpy as np

from tracker.arrays import Floats, Mask
from tracker.errors import TrackerError
from tracker.io.formats._table import Table
from tracker.io.hits._framing import align
from tracker.io.hits._source import Source
from tracker.io.truth._barcodes import is_plain_number, stored_barcodes
from tracker.io.truth._companions import CompanionTruth, companion_truth, csv_companions, first_of
from tracker.io.truth._labels import HitLabels, entries_of, read_ids
from tracker.io.truth._podio_links import PodioLinks


class LabelReader:
    """Reads labels from `table`, which is all of the source's table or a part of it. Hits are in the table's order."""

    def __init__(self, source: Source) -> None:
        self._source, layout = source, source.mapping.layout.name
        self._is_flat = not source.table.reader(source.mapping.by_collection[0]["x"]).is_jagged
        self._has_barcodes = layout.startswith("acts") or layout == "trackml"
        own = {"native": "particle_id", "o2-its": "ITSHit.mTrackID"}.get(layout)
        self._column = source.settings.particle_id or own
        is_podio = layout == "edm4hep" and self._column is None
        self.podio = PodioLinks(source.table, source.mapping.collections) if is_podio else None

    @property
    def unlisted_are_particles(self) -> bool:
        """Barcodes and links name a particle even if no table lists it. In other columns such an id may mark noise."""
        return self._column is None

    @cached_property
    def _companions(self) -> CompanionTruth:
        return companion_truth(self._source)

    def labels(self, table: Table) -> HitLabels:
        if self._column is not None:
            return self._from_column(table, self._column)
        if self.podio is not None:
            return self._merged(table, self.podio.labels(table))
        if not self._is_flat:
            return self._from_column(table, "particle_id")
        return stored_barcodes(table) or self._companions.labels_of(table)

    def is_noise(self, labels: HitLabels) -> Mask:
        """Mark the labels that name no particle, whatever the table of particles lists."""
        if (noise := self._source.settings.noise_id) is not None:
            return _equals(labels, noise)
        # A packed barcode may have its highest bit set.
        return _equals(labels, -1) if self._has_barcodes else labels.keys["id"] < 0

    def is_noise_unless_listed(self, labels: HitLabels, has_particles: bool) -> Mask:
        """In ACTS and TrackML, 0 is noise. But programs that count their particles from 0 write these layouts too."""
        if not self._has_barcodes or self._source.settings.noise_id is not None:
            return np.zeros(len(labels.hit), bool)
        # Every label of ACTS comes from a simulated hit, so among plain numbers 0 is a particle like the others.
        is_acts = self._source.mapping.layout.name != "trackml" and self._column is None
        is_counted = is_acts and "id" in labels.keys and is_plain_number(labels.keys["id"]).all()
        return _equals(labels, 0) & (has_particles or not is_counted)

    def weights(self, table: Table, n_hits: int) -> Floats | None:
        """From a column `weight` of the hits, or of TrackML's file of truth."""
        if (column := table.find("weight")) is not None:
            values, offsets = table.read_all(column)
            is_per_hit = (offsets is None) == self._is_flat
            return values.astype(np.float64) if is_per_hit and len(values) == n_hits else None
        if table.tree is not None or self._source.mapping.layout.name != "trackml" or self._column is not None:
            return None
        # Hits that carry their own labels need no file of truth.
        if table.has("particle_id"):
            with first_of(csv_companions(table.file, "truth")) as file:
                if file is None:
                    return None
        return self._companions.weights_of(table)

    def _from_column(self, table: Table, name: str) -> HitLabels:
        advice = "That is the truth of each hit; name the right one with --set input.particle_id=NAME"
        mapping, parts = self._source.mapping, []
        prefixes = [f"{collection}." for collection in mapping.collections] or [""]
        for prefix, roles in zip(prefixes, mapping.by_collection, strict=True):
            column = read_ids(table, own := table.require(prefix + name, advice))
            if self._is_flat:
                return HitLabels(entries_of(column), {"id": column.values})
            if column.offsets is None:
                raise TrackerError(f"{table.place}: branch {own!r} has one value per frame, and not one per hit")
            faults: dict[int, str] = {}
            align({"x": table.read_all(roles["x"]), "id": column}, {"x": roles["x"], "id": own}, faults)
            if faults:
                raise TrackerError(f"{table.place}: entry {min(faults)}: {faults[min(faults)]}")
            parts.append(HitLabels(np.arange(len(column.values)), {"id": column.values}))
        return self._merged(table, parts)

    def _merged(self, table: Table, parts: list[HitLabels]) -> HitLabels:
        """Join the labels of all collections. Within a frame, their hits are counted one collection after another."""
        if len(parts) == 1:
            return parts[0]
        frames = [entries_of(table.read_all(roles["x"])) for roles in self._source.mapping.by_collection]
        place = np.argsort(np.argsort(np.concatenate(frames), kind="stable"))
        starts = np.cumsum([0, *map(len, frames[:-1])])
        hit = np.concatenate([start + part.hit for start, part in zip(starts, parts, strict=True)])
        return HitLabels(place[hit], {name: np.concatenate([p.keys[name] for p in parts]) for name in parts[0].keys})


def _equals(labels: HitLabels, value: int) -> Mask:
    compared = [labels.keys["id"]] if "id" in labels.keys else labels.keys.values()
    return np.asarray(np.all([key == value for key in compared], axis=0))
