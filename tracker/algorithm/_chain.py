"""The reconstruction, stage by stage. Each call adds its steps to a plan, which then runs on every batch of frames."""

from collections.abc import Iterable, Iterator

from tracker.algorithm import _builder as b, _cells, _fit, _follow, _index, _roads, _select, _tracklets, _vertices
from tracker.algorithm._tables import continued_links
from tracker.runtime import Items


def add_reconstruction(builder: b.PlanBuilder, slices: int) -> None:
    """Add all stages, from the hits to the fitted tracks and vertices. `slices` is 1 unless the frame is very dense."""
    add_index(builder)
    _vertices.add_vertices(builder)
    for pass_number in range(len(builder.config.passes)):
        candidates = start_pass(builder, pass_number)
        for sweep in sweeps(builder, pass_number, slices, range(slices)):
            add_tracklets_and_cells(sweep)
            add_roads(sweep, candidates)
        if builder.follows(pass_number):
            _follow.add_follow(builder, pass_number, candidates)
        add_selection(builder, pass_number, candidates)
    add_fit(builder)


def add_index(builder: b.PlanBuilder, first_pass: int = 0) -> None:
    """Copy the layers to the device, in the order in which the vertices and the first pass need them.

    Each layer is sorted by the first stage that asks for its hits, so that no step waits for a layer it does not read.
    """
    linked = (layer for link in builder.tables.graphs[first_pass].links for layer in (link.outer, link.inner))
    _index.copy_in(builder, [*builder.config.vertexing.layers, *linked])


def start_pass(builder: b.PlanBuilder, pass_number: int) -> Items:
    """Set the pass's cuts for each frame. Return its table of candidates, which is still empty."""
    _tracklets.set_frame_cuts(builder, pass_number)
    return Items(b.ZERO, builder.plan.counter("candidates"), "candidates")


def sweeps(builder: b.PlanBuilder, pass_number: int, slices: int, numbers: Iterable[int]) -> Iterator[b.Sweep]:
    """Yield a sweep for each of these slices of phi. A sweep starts without the chains of the one before."""
    for turn, slice_number in enumerate(numbers):
        sweep = b.Sweep(builder, pass_number, slice_number, slices)
        if turn:
            _tracklets.forget_arrivals(sweep)
        yield sweep


def add_tracklets_and_cells(sweep: b.Sweep) -> None:
    """Pair hits into tracklets and join tracklets into cells, layer by layer from the outside in.

    The two stages alternate, because the search goes on from a hit only if a road may start there or a chain of cells
    has reached it.
    """
    sweep.cells = {number: sweep.plan.piece("cells") for number in continued_links(sweep.graph)}
    for layer in dict.fromkeys(link.outer for link in sweep.links):
        for number in sweep.leaving(layer):
            _tracklets.add_tracklets(sweep, number)
            _cells.list_slopes(sweep, number)
        for number in sweep.cells:
            if sweep.links[number].inner == layer:
                _cells.add_cells(sweep, number)


def add_roads(sweep: b.Sweep, candidates: Items) -> None:
    """Grow chains of cells into roads, and append those with a good score to the candidates."""
    _cells.measure_reach(sweep)
    roads = _roads.add_roads(sweep, candidates.end)
    tracklets, cells = sweep.tracklets.values(), sweep.cells.values()
    sweep.builder.count(sweep.pass_number, tracklets=tracklets, cells=cells, roads=[roads])


def add_selection(builder: b.PlanBuilder, pass_number: int, candidates: Items) -> Items:
    """Choose among candidates that share hits, and return the winners. Later passes do not see their tracks' hits."""
    winners, tracks = _select.select_tracks(builder, pass_number, candidates)
    builder.count(pass_number, hits=builder.unused.values(), candidates=[candidates], tracks=[tracks])
    builder.unused = {}
    return winners


def add_fit(builder: b.PlanBuilder) -> None:
    """Fit the tracks of all passes, and then fit vertices to them."""
    _fit.add_fit(builder, _select.list_tracks(builder))
