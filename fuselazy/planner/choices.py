"""Every heuristic of the planner. A function that refuses something returns its reason."""

import itertools
import math
from collections.abc import Callable, Sequence

from ..graph.access import TOP, Access, seen_through
from ..graph.nodes import CPU, SHARED_ASSIGN, Form, Kind, Node
from ..graph.nodes import MAX_STORED_EXPANSION as MAX_STORED_EXPANSION
from ..graph.operations import OPERATIONS
from ..graph.outline import EXPANSION, HELD, MAX_AGE, ROOT, Outline
from ..graph.reducers import REDUCERS
from ..graph.terms import BOOL, INT64, DType
from ..graph.views import SHORT_AXIS as SHORT_AXIS
from ..graph.views import SHORT_ROW, Shape, View
from ..loops.analysis import Analysis
from ..loops.joins import LONGEST_JOINED
from .estimates import (
    LOAD_COST,
    MAX_UNROLL,
    STORE_COST,
    Estimates,
    has_loop,
    is_dedicated,
    is_long_reduction,
    own_cost,
    reduced_shape,
    unrolled_axes,
)
from .groups import Group, Scope
from .nearest import Search

OPERAND_SEARCH = 64  # how many a choice may look at
MANY_ROWS = 32  # they fill the lanes
MANY_COLUMNS = 4096  # they fill the lanes of all threads

Uses = Sequence[tuple[Group, Access]]


def is_small_part(part: int, whole: int) -> bool:
    return 4 * part <= whole


def is_large_part(part: int, whole: int) -> bool:
    return 2 * part > whole


# The size of a kernel. These keep compiling quick.

MAX_WEIGHT = 600
MAX_INPUTS = 48
MAX_OUTPUTS = 24
MAX_REDUCED_OUTPUTS = 8  # their states have to stay in registers
SIBLING_CANDIDATES = 8
EXPANSION_ALLOWANCE = 3  # an expansion may go further, since storing it is so much worse
HUGE_ALLOWANCE = 12  # for one that is too large to store, once sharing multiplies its text
UNROLLED_ALLOWANCE = 5
ROLLED_ALLOWANCE = 12  # for a kernel whose back end prints the rounds of a user's loop only once
PART_WEIGHT = MAX_WEIGHT * 3 // 4  # of a long loop; a value that is read in several ways weighs more
MAX_STACKED = 24  # copies of a loop's body, for the parts of a stack


def has_room_for_output(group: Group) -> bool:
    return len(group.outputs) < (MAX_REDUCED_OUTPUTS if group.scopes else MAX_OUTPUTS)


def is_rolled_enough(group: Group, share: float, outer: Sequence[int]) -> bool:
    """With this share of its text left, and these outer axes. A short last one means that it is too long."""
    return group.weight * share <= MAX_WEIGHT and (len(outer) < 2 or outer[-1] > SHORT_AXIS)


def may_unroll_outer(group: Group, copies: int) -> bool:
    """If not, the lanes run along that short axis, and take several times as long."""
    return group.is_turned or group.weight * copies <= UNROLLED_ALLOWANCE * MAX_WEIGHT


def are_too_many_copies(group: Group, copies: int) -> bool:
    """A whole 4 x 4 matrix is unrolled only around light work, which then still compiles quickly."""
    return copies == MAX_UNROLL and not group.is_turned and group.weight * copies > MAX_WEIGHT // 2


def unrolls_stack(group: Group, axis: int, length: int, copies: int) -> bool:
    """Whether to unroll one more axis around so many copies, since a stack's parts lie along it."""
    is_stacked = any(index.home == axis for index in group.stack_indices.values())
    if not is_stacked or length * copies > MAX_STACKED or group.boxes or group.picks is not None:
        return False
    repeated = sum(weight for home, weight in group.weights.items() if home >= axis)  # the parts are not
    return (group.weight + repeated * (length - 1)) * copies <= UNROLLED_ALLOWANCE * MAX_WEIGHT


def interleaving(group: Group) -> set[int]:
    """The stride of several writes to a short last axis. They are as good as that axis unrolled."""
    targets = group.writes.values if group.writes and len(group.writes.values) > 1 else ()
    return {stride for target in targets for _, stride in target.steps[-1:] if 0 < stride <= SHORT_AXIS}


def turns_first_axis(outline: Outline, entry: int, shape: Shape) -> bool:
    """Whether to unroll a short first axis innermost, since its elements share work, as in `xyz / norm`."""
    first = next((axis for axis, n in enumerate(shape) if n > 1), None)
    if first is None or shape[first] > SHORT_AXIS or shape[-1] <= SHORT_ROW:
        return False
    rest = math.prod(shape[first + 1 :])
    form, operands, _ = outline[entry]
    if rest < MANY_COLUMNS or form.kind not in (Kind.APPLY, Kind.ASSIGN):
        return False
    readings = list(zip(operands, form.views))[form.kind is Kind.ASSIGN :]
    for operand, view in itertools.islice(readings, OPERAND_SEARCH):
        form, operands, _ = outline[operand]
        if operands and view.shape == shape:
            if not view.strides[first] and view.distinct == rest:
                return True
            readings += zip(operands, form.views) if form.kind is Kind.APPLY else ()
    return False


# Rows, columns and blocks that are so short that each lane takes one

ALWAYS_TURNED = 16  # elements of a row
ALWAYS_TURNED_BACK = 12  # if the kernel also stores such rows
MAX_TURNED_ROW = 40
TURNED_PER_END = 32  # elements; turning them takes as long as to end one reduction or one stored row
MIN_TURNED_COST = 60
MAX_TURNED_VALUES = 80
MAX_PICKED_IN_LANE = 7
MAX_UPRIGHT = 64  # elements of a column; twice that if it spares two passes
MIN_SIDE_BY_SIDE = 16  # columns; four times as many if their rows lie far apart
HALF_VECTOR = 8  # elements
MIN_BLOCK = 12  # elements that are loaded one by one
MAX_BLOCK_SIDE = 24
MAX_BLOCK_BYTES = 2048  # of all the operands, so that a vector of them stays in the first cache
MAX_BLOCKS = 6  # each has code to turn it
MAX_BLOCK_VALUES = 160  # a longer formula may have to be rolled up
SPARSEST_BLOCK = 2  # elements, for each that is used


def turns_rows(
    around: Sequence[int], length: int, dtypes: Sequence[DType], ends: int, stores_rows: bool
) -> bool:
    """Whether to give each lane a whole row. The lanes then run along the last of the axes around it.

    A row of each of these dtypes must be turned. That spares so many joins of lanes, and masked ends of rows.
    """
    words = length * 3 // 2 if any(dtype.itemsize > 4 for dtype in dtypes) else length
    is_short = length <= (ALWAYS_TURNED_BACK if stores_rows else ALWAYS_TURNED) or (
        words <= MAX_TURNED_ROW and words * len(dtypes) < ends * TURNED_PER_END
    )
    return is_short and (len(around) == 1 or around[-1] >= MANY_ROWS)


def picks_row(length: int, is_slow_along: bool) -> bool:
    """Whether lanes of rows should load a row element by element, if it is rolled, padded or strided.

    Lanes along it are slow if it has guards, or if it is strided and then reduced.
    """
    return length <= (ALWAYS_TURNED_BACK if is_slow_along else MAX_PICKED_IN_LANE)


def turns_elements(analysis: Analysis) -> bool:
    """The same for elementwise work. It must repay the turning, and a long formula is better rolled up."""
    kernel = analysis.kernel
    return analysis.costs[kernel.outer - 1] >= MIN_TURNED_COST and len(kernel.values) <= MAX_TURNED_VALUES


def stands_upright(length: int, passes: int, side_by_side: int, pitch: int, columns: int) -> bool:
    """Whether memory can stream so many rows at once, and the columns fill all lanes and threads."""
    least = MIN_SIDE_BY_SIDE * (1 if pitch <= 2 * side_by_side else 4)
    is_short = SHORT_AXIS < length <= MAX_UPRIGHT * min(passes, 2)
    return is_short and side_by_side >= least and columns >= MANY_COLUMNS


# The loop of a reduction

FEW_ROWS = 32  # too few to keep the threads busy, if the rows are long
FEW_ROWS_IN_LANES = 512  # the same where a task has a whole vector of them
LONG_ROW = 1 << 16
HEAVY_NEST = 16  # times as many elements, in a reduction and those within it
LONG_COLUMN = 32  # beyond this a column reduction needs tiles to stay in cache
MANY_WINDOWS = 128
MAX_ROW_IN_LANE = 24
ROWS_AT_ONCE = 64  # of pairs
MANY_FEATURES = 256
MIN_KEPT_COST = 16  # of a value that one pass over a row keeps for the next
MAX_KEPT_ROWS = 4
MIN_HEAVY_COST = 16  # of a pair


def runs_across(view: View, kept: int) -> bool:
    """Whether lanes should share the reduced axis: it is the long one that lies closest in memory.

    A sliding window lies as close as its results do, and leaves the lanes to them unless they are few,
    and fewer than its elements.
    """
    _, shape, strides = view
    long_axes = [
        (abs(s) or math.inf, max(MANY_WINDOWS - n, 0) if s else 0, axis if s and n >= MANY_WINDOWS else -axis)
        for axis, (n, s) in enumerate(zip(shape, strides))
        if n > SHORT_AXIS
    ]
    return not long_axes or abs(min(long_axes)[2]) >= kept


def _sources(
    outline: Outline, entry: int, varies: Callable[[View], bool], opens: Callable[[int, View], bool]
) -> list[View]:
    """How a reduction reads what its terms are made from, as far as that `varies` in the wanted way.

    The search goes through each elementwise operation whose flags and view `opens` accepts.
    """
    form, operands, _ = outline[entry]
    kept, readings, found = len(form.results), [(operands[0], form.views[0])], []
    for operand, view in itertools.islice(readings, OPERAND_SEARCH):
        form, operands, flags = outline[operand]
        if not (varies(view) and any(view.strides[kept:])):
            continue
        if form.kind is Kind.APPLY and not flags & ROOT and opens(flags, view):
            readings += [(each, seen_through(view, own) or view) for each, own in zip(operands, form.views)]
        else:
            found.append(view)
    return found


def slides(outline: Outline, entry: int) -> bool:
    """Whether a reduction's pending terms, as `windows * weights`, come from sliding windows."""
    kept = len(outline[entry][0].results)
    views = _sources(outline, entry, lambda view: any(view.strides[:kept]), lambda _, view: view.is_nested)
    return bool(views) and not any(runs_across(view, kept) for view in views)


def has_few_heavy_columns(estimates: Estimates, entry: int) -> bool:
    """Whether lanes should run down the columns of costly pairs, as of a mixture's few components.

    Not if the pairs have features, which such lanes would load at a stride.
    """
    form, operands, _ = estimates.outline[entry]
    column = max([axis for axis, n in enumerate(form.results) if n > SHORT_AXIS], default=None)
    if column is None or form.results[column] >= MANY_ROWS or estimates.costs[operands[0]] < MIN_HEAVY_COST:
        return False
    return math.prod(reduced_shape(form)[-1:]) >= MANY_COLUMNS and not _sources(
        estimates.outline,
        entry,
        lambda view: view.strides[column] != 0,
        lambda flags, _: flags & EXPANSION > 0,
    )


def is_short_in_lanes(group: Group, access: Access, shape: Shape) -> bool:
    """Whether a short reduction is for each lane of another, as a row's norm is in their mean."""
    is_in_lanes = any(scope.across and access.home in axes[-1:] for scope, axes in group.scopes.items())
    return is_in_lanes and math.prod(shape) <= MAX_ROW_IN_LANE


def _is_heavy(estimates: Estimates, entry: int, group: Group, access: Access) -> bool:
    """Whether a reduction's results are too few to share its work among the threads."""
    form, (operand, *_), _ = estimates.outline[entry]
    rows, length = group.iterations(access.home), math.prod(reduced_shape(form))
    in_lanes = access.home >= group.outer or estimates.outline[operand][2] & EXPANSION
    if in_lanes and rows < FEW_ROWS_IN_LANES and 4 * length > LONG_ROW:
        return True
    is_nest = estimates.nested_steps[operand] > 1 and estimates.steps_within(entry) > HEAVY_NEST * LONG_ROW
    return rows < FEW_ROWS and (length > LONG_ROW or is_nest)


def scope_for(estimates: Estimates, entry: int, group: Group, access: Access) -> Scope:
    """The loop that a reduction, a selection or a scan gets in a group."""
    outline = estimates.outline
    form, operands, flags = outline[entry]
    shape = reduced_shape(form)
    if form.kind is Kind.SCAN:
        return Scope(access.home, shape, len(outline), False, True)
    if form.kind is Kind.TALLY:
        return Scope(access.home, shape, len(outline), True, False)
    if is_dedicated(form):
        across = not form.longest and bool(form.picks and selects_across(form, form.picks.k))
        return Scope(access.home, shape or (1,), len(outline), across, False)
    reducer = REDUCERS[form.name]
    # One lane takes such a sum by itself, so that the lanes are free for the many pairs.
    fixed = reducer.serial or (reducer.rounds and bool(flags & EXPANSION))
    in_windows = estimates.has_windows[operands[0]] and slides(outline, entry)
    by_one_lane = fixed or in_windows or is_short_in_lanes(group, access, shape)
    is_along = runs_across(form.views[0], len(form.results)) or has_few_heavy_columns(estimates, entry)
    across = is_along and not by_one_lane
    is_heavy = _is_heavy(estimates, entry, group, access)
    return Scope(access.home, shape, estimates.levels[entry], across, fixed, is_heavy)


def needs_own_kernel(group: Group, scope: Scope) -> bool:
    """Whether a reduction is only fast as a kernel's main loop, where it can be tiled and split."""
    if group.is_down_own_column(scope):
        return False
    return not scope.fixed and (scope.is_heavy if scope.across else math.prod(scope.shape) > LONG_COLUMN)


def _is_in_no_loop(group: Group, home: int) -> bool:
    """Whether any reductions around it are unrolled, which leaves it beside the kernel's main loop."""
    around = set(group.path(home))
    return not any(
        around.intersection(axes) and (has_loop(other.shape) or (group.dedicated and not number))
        for number, (other, axes) in enumerate(group.scopes.items())
    )


def _will_share_a_loop(group: Group, scope: Scope) -> bool:
    """With one that is already there, once the short outer axes between them are unrolled."""
    short = unrolled_axes(group.extents[: group.outer])
    parents = range(group.outer - 1 - short, group.outer)
    twins = {scope._replace(parent=parent, is_heavy=each) for parent in parents for each in (False, True)}
    return scope in twins and len(scope.shape) == 1 and not twins.isdisjoint(group.scopes)


def refuse_scope(group: Group, scope: Scope) -> str | None:
    if scope in group.scopes or not has_loop(scope.shape) or _will_share_a_loop(group, scope):
        return None
    if group.has_lone_scope and _is_in_no_loop(group, scope.parent):
        return "its reader's kernel is tiled or split for another reduction"
    if not needs_own_kernel(group, scope):
        return None
    below = group.extents[scope.parent + 1 : group.outer]
    alone = not any(has_loop(other.shape) and _is_in_no_loop(group, other.parent) for other in group.scopes)
    if scope.parent < group.outer and alone and unrolled_axes(below) == len(below):
        return None
    return "it is a long reduction that must finish first, tiled or split over the threads"


def prefers_rows(rows: int, others: int, features: Sequence[Scope]) -> bool:
    """Whether to give the lanes to the rows of a pairwise kernel, even if some of them then stay idle."""
    if not features:
        return rows >= MANY_ROWS
    if not all(scope.across for scope in features):
        # Few rows would fill little of the table into which all their features are repacked.
        return rows >= MANY_ROWS or sum(math.prod(scope.shape) for scope in features) <= MANY_FEATURES
    # In cycles for each row: repacking it and then whole vectors, or a sum across the lanes for each pair.
    width = sum(math.prod(scope.shape) for scope in features)
    idle = -(-rows // ROWS_AT_ONCE) * ROWS_AT_ONCE / rows
    return width + idle * others * width / 16 < others * (width / 12 + 16)


# Selections and searches

CAPACITIES = (8, 16, 32)
MANY_PLACES = 1024  # past this a task takes one result at a time, whose heap then stays in cache
# Of an axis: the places that the CPU selects for many rows in about the time of NumPy's routine.
QUEUED_SHARES = {"argsort": 2, "sort": 8, "argpartition": 32, "partition": 128}
# For a spatial index. Its first use costs an import of Numba and a compile, so it must save a fair time.
MIN_PAIRS = 1 << 26
MIN_QUERIES = 512
MIN_SITES = 2048
SITES_PER_PLACE = 32


def capacity_for(count: int) -> int:
    """The size class of a selection. Few places are kept sorted; 0 stands for any larger number."""
    return next((capacity for capacity in CAPACITIES if count <= capacity), 0)


def selects_sooner(count: int, length: int, rows: int, source: Node, routine: str) -> bool:
    """Whether to keep `count` places of an axis, and not to store all of it for this routine."""
    if source.is_expansion:
        most = length if source.form.nbytes > MAX_STORED_EXPANSION else max(length // 16, 256)
    else:
        most = max(length // 1024, CAPACITIES[-1] if source.buffer else 256)
    if source.device == CPU and rows >= MANY_ROWS:
        most = max(most, min(length // QUEUED_SHARES[routine], MANY_PLACES))
    return count <= most and count < length


def selects_across(form: Form, count: int) -> bool:
    """On a short axis most time goes into insertions, which results that lie side by side can share."""
    is_short = math.prod(reduced_shape(form)) <= 16 * count * (count + 4)
    is_shared = is_short and math.prod(form.results[-1:]) >= MANY_ROWS
    return count > MANY_PLACES or (runs_across(form.views[0], len(form.results)) and not is_shared)


def refuse_index(search: Search | None) -> str | None:
    """Why a search for the smallest should visit every pair."""
    if search is None:
        return "its formula is not one that the index knows"
    batches, queries, sites, _ = search.shape
    is_worth_it = queries >= MIN_QUERIES and sites >= max(MIN_SITES, SITES_PER_PLACE * search.k)
    return None if is_worth_it and batches * queries * sites >= MIN_PAIRS else "the sets are small"


# Writes to parts of arrays

MAX_PARTS = 16  # of an array, for one kernel to write them
MIN_COPIED_BYTES = 1 << 20  # of an array, for a plan to go out of its way not to copy it
MAX_HALO = 8  # elements from the end of a row to the start of the next
MAX_HALO_COST = 16  # of one operation; the costlier ones are slow on odd values, such as a halo's zeros
MAX_OVERLAYS = 8  # writes, one on top of the other
MAX_OVERLAY_USES = 2
MAX_OVERLAID_COST = 200  # a heavier formula gains more from wide or rolled-up loops, which cannot be cut


def is_small_write(form: Form) -> bool:
    """Whether a copy of its array would take far longer than the write, and than one more kernel."""
    return form.nbytes >= MIN_COPIED_BYTES and is_small_part(form.distinct[0], form.size)


def is_large_write(form: Form) -> bool:
    return is_large_part(form.views[0].size, form.size)


def may_share_kernel(group: Group, target: View, size: int, is_related: bool) -> bool:
    """Whether a write may join later ones. It is related to them if they read it, or share an input."""
    if group.shape != [n for n in target.shape if n > 1]:
        return False
    if target.size * MAX_PARTS < size:  # a thin one, such as a boundary, stays apart to fit into a sweep
        return False
    stride = max([abs(stride) for _, stride in group.walk(target).steps[-1:]], default=1)
    if stride == 1 and not is_related:  # apart they touch no more memory, and may all run the same code
        return False
    if stride > SHORT_AXIS and group.gathered:  # lane by lane, that would compile too slowly
        return False
    return group.weight <= MAX_WEIGHT // 2 and len(group.reads) <= MAX_INPUTS // 2


def stage_in_place_write(target: View, size: int) -> bool:
    """Whether an overlapping write should go through a temporary, and not copy the rest of the array."""
    return 2 * target.size < size


def copy_only_gaps(targets: Sequence[View], size: int) -> bool:
    """Whether to copy just what writes leave alone. Narrow rows are quicker copied along with the rest."""
    has_wide_rows = all(
        strides[-1:] == (1,) and shape[-1] >= 32 for _, shape, strides in map(View.ascending, targets)
    )
    return has_wide_rows and not is_small_part(sum(target.size for target in targets), size)


def crosses_halo(shape: Shape, row: int, pitch: int, written: Form, computed: Sequence[Form]) -> bool:
    """In a block, whose rows are short. On a plane's long rows, or on narrow elements, the tests cost more.

    It does not go by the length itself, which would make a new size need a new kernel.
    """
    is_block = len(shape) > 2 and row == shape[-1] > SHORT_AXIS
    is_plain = all(
        form.kind is not Kind.APPLY or OPERATIONS[form.name].cost <= MAX_HALO_COST for form in computed
    )
    return is_block and 0 < pitch - row <= MAX_HALO and written.dtype.itemsize >= 4 and is_plain


def may_overlay(form: Form) -> bool:
    """Whether it is a write, and a loop that is cut at the edges of its target would still be quick."""
    if form.kind is not Kind.ASSIGN or form.name == SHARED_ASSIGN:
        return False
    strides = form.views[0].merged().strides
    periods = strides[:-1] if strides[-1:] == (1,) else strides
    return not periods or periods[-1] > SHORT_ROW


def is_transposed(view: View) -> bool:
    """Whether it is read down its columns, which is quick only in tiles."""
    strides = [abs(stride) for n, stride in zip(view.shape, view.strides) if n > SHORT_AXIS]
    return 1 in strides and strides[-1] > SHORT_AXIS


def refuse_overlay(form: Form, uses: Uses) -> str | None:
    """Why a write should not be inlined. The two sides of a difference may have it, but not a stencil."""
    groups, times = [group for group, _ in uses], sum(group.times(access) for group, access in uses)
    if len(uses) > MAX_OVERLAY_USES or times > MAX_OVERLAY_USES * form.size:
        return "it is a write to part of an array that is read in several places"
    lengths = [math.prod(scope.shape) for group in groups for scope in group.scopes if scope.across]
    turns = any(SHORT_AXIS < length <= ALWAYS_TURNED for length in lengths)
    if turns or any(group.dedicated or group.weight > MAX_OVERLAID_COST for group in groups):
        return "it is a write to part of an array whose reader's loop should not be cut"
    return None


# Memory

MAX_TEMPORARY_BYTES = 128 << 20  # at one time in a flush
MAX_WORK_IN_PLACE = 64  # iterations for each element of the result


def may_take_over(group: Group, size: int) -> bool:
    """A kernel that overwrites an input cannot be interrupted, which is not worth it for a small result."""
    return max(map(group.iterations, range(len(group.extents))), default=1) <= MAX_WORK_IN_PLACE * size


def most_temporary_bytes(largest: int) -> int:
    return max(MAX_TEMPORARY_BYTES, 3 * largest)


def is_worth_a_cut(nbytes: int, temporaries: Sequence[int]) -> bool:
    """Whether to store a value so that the temporaries which it is made from can die."""
    total = sum(temporaries)
    return total > MAX_TEMPORARY_BYTES // 2 and total >= 2 * max(nbytes, *temporaries)


# To store a value, or to compute it in its readers

# So small a share of a giant is no reason to store it, until a loop has built a long formula on it.
GLIMPSE = 64
SHORT_FORMULA = 100
SMALL_EXPRESSION = 8
MANY_USES = 8
MANY_PAIRS = 16  # for each element of a loop's state, whose store then costs little beside them
LOOP_COST = 20  # to begin and end a reduction
MIN_SHARED_TERM = 60  # the cost of a term that all threads compute before a scan
MIN_SPREAD = 16  # times that one kernel would compute each element of an expansion
MAX_OPTIONAL_BYTES = 64 << 20  # of a value that is stored only to gain time
MAX_FACTOR_BYTES = 4 << 20


def is_index_arithmetic(form: Form) -> bool:
    return form.kind is Kind.APPLY and own_cost(form) <= 1 and {form.dtype, *form.signature} <= {INT64, BOOL}


def _only_feeds_reductions(flags: int, uses: Uses) -> bool:
    return bool(flags & EXPANSION) and all(access.home >= group.outer for group, access in uses)


def _most_spread_bytes(group: Group, access: Access) -> int:
    """Of an expansion that is stored since it is broadcast again, as distances are for a sum over triples."""
    own, extents = dict(access.steps), group.extents
    spread = [axis for axis in group.path(access.home) if axis not in own and extents[axis] > SHORT_AXIS]
    repeats = math.prod(extents[axis] for axis in spread)
    if repeats < MIN_SPREAD:
        return 0
    # The columns of `K @ V` share each block of `K`, if the kernel has rows beside them and only one loop.
    rows = math.prod(extents[axis] for axis in own if axis < group.outer)
    has_nested_loops = any(
        scope.parent >= group.outer and has_loop(scope.shape) and spread[-1] in dict(at.steps)
        for (_, at), scope in group.scope_of.items()
    )
    if spread[-1] >= group.outer or rows == 1 or has_nested_loops:
        return MAX_OPTIONAL_BYTES
    # Only one factor can be shared so. If `V` is an expansion too, the one with fewer rows is stored.
    return MAX_FACTOR_BYTES if rows <= repeats else 0


def is_slow_in_total(estimates: Estimates, entry: int) -> bool:
    """Whether a loop's state is quicker in its own kernel, which joins short rows and packs bytes."""
    form = estimates.outline[entry][0]
    has_short_rows = len(form.shape) > 2 and form.shape[-1] <= LONGEST_JOINED
    is_slow = form.dtype.itemsize < 4 or has_short_rows
    return estimates.ages.recurs[entry] and bool(estimates.unflattened[entry]) and is_slow


def must_keep(estimates: Estimates, entry: int, uses: Uses, retained: bool) -> str | None:
    """Why the entry has to be in memory after the flush. `retained` means that it may be read again."""
    (form, _, flags), age = estimates.outline[entry], estimates.ages.highest[entry]
    if flags & ROOT:
        return "it was asked for"
    if not retained or estimates.is_free(entry):
        return None
    is_giant = form.nbytes > MAX_STORED_EXPANSION
    if (flags & EXPANSION and is_giant) or _only_feeds_reductions(flags, uses):
        return "a loop keeps building on it" if flags & HELD and age >= MAX_AGE and not is_giant else None
    if is_long_reduction(form):
        return "it is a reduction that may be read again"
    times = sum(group.times(access) for group, access in uses)
    is_glimpse = is_giant and times * GLIMPSE <= form.size
    is_short_glimpse = is_glimpse and estimates.costs[entry] <= SHORT_FORMULA
    if flags & HELD and age and not is_short_glimpse:
        return "it is live, and was computed once before"
    # Read in several ways, it would need a pass of its own, which a trial step in a search would not repay.
    is_cheap_stencil = times > form.size and estimates.costs[entry] <= SMALL_EXPRESSION
    if estimates.ages.recurs[entry] and not (is_short_glimpse or is_cheap_stencil):
        return "it is live, and its like in the last round of a loop was read again"
    if flags & HELD and times > 2 * form.size:
        return "it is live, and would be computed more than twice"
    return None


class Inlining:
    """Whether entries may be computed inside the kernels that read them."""

    def __init__(self, estimates: Estimates, may_overfill: bool) -> None:
        self._estimates = estimates
        self._room = ROLLED_ALLOWANCE if may_overfill else 0
        self.overfull: set[Group] = set()  # those that compile quickly only if they are rolled up

    def refuse(self, entry: int, uses: Uses, is_offset: bool) -> str | None:
        estimates = self._estimates
        (form, operands, flags), cost = estimates.outline[entry], estimates.costs[entry]
        if not operands or estimates.is_free(entry):
            return None
        is_long, is_giant = is_long_reduction(form), form.nbytes > MAX_STORED_EXPANSION
        if is_long and any(group.dedicated and _is_in_no_loop(group, access.home) for group, access in uses):
            return "its reader is a selection or a scan, beside which a kernel has no other loop"
        is_costly = is_long or cost >= MIN_SHARED_TERM
        if is_costly and form.nbytes <= MAX_OPTIONAL_BYTES and self._feeds_narrow_scan(uses):
            return "its reader is a scan of few lines, in which one thread would do all the work"
        # Past a few reductions, one built on the other, it is the state of a loop, and each would redo all.
        in_loop = estimates.rounds[entry] > MAX_AGE and not is_giant
        transient = _only_feeds_reductions(flags, uses) and not in_loop
        allowance = EXPANSION_ALLOWANCE if flags & EXPANSION else 1 + (cost <= SMALL_EXPRESSION)
        if transient and is_giant:
            if len(uses) <= MANY_USES:
                return None  # a slow compile is the lesser harm
            allowance = HUGE_ALLOWANCE
        if not all(self._admit(group, allowance) for group, _ in uses):
            return "its reader's kernel is full"
        if is_offset or (transient and all(form.nbytes > _most_spread_bytes(*use) for use in uses)):
            return None
        if estimates.is_stepwise[entry]:  # in memory, lanes would not be seen to agree
            return None
        if is_long and (reason := self._refuse_loop(entry, uses)):
            return reason
        times = sum(group.times(access) for group, access in uses)
        if (times - form.size) * (cost + LOOP_COST * is_long) > form.size * STORE_COST + times * LOAD_COST:
            return f"each element would be computed {times / form.size:.3g} times"
        return None

    def _is_in_scan(self, group: Group, access: Access) -> bool:
        if not group.dedicated or access.home < group.outer:
            return False
        return any(self._estimates.outline[each][0].kind is Kind.SCAN for each in group.outputs)

    def _feeds_narrow_scan(self, uses: Uses) -> bool:
        return any(
            self._is_in_scan(group, access) and math.prod(group.shape) <= SHORT_AXIS for group, access in uses
        )

    def _admit(self, group: Group, allowance: int) -> bool:
        """False if the group is full. One that has room only once it is rolled up is noted."""
        weight, inputs = group.weight, len(group.reads)
        streams = inputs - len(group.gathered) if self._room else inputs  # each round may have its own table
        if weight > max(allowance, self._room) * MAX_WEIGHT or streams > allowance * MAX_INPUTS:
            return False
        if weight > allowance * MAX_WEIGHT or inputs > allowance * MAX_INPUTS:
            self.overfull.add(group)
        return True

    def _refuse_loop(self, entry: int, uses: Uses) -> str | None:
        if len(uses) > 1:  # a sum that rounds must also have the same bits for all its readers
            return "it is a reduction that is read in several places"
        group, access = uses[0]
        if group.writes is not None and self._estimates.has_sibling(entry):
            return "it can share its pass with another reduction, which a write cannot"
        if self._would_lose_its_lanes(entry, group, access):
            return "it is a reduction over pairs, whose rows could not go side by side in its reader's kernel"
        return refuse_scope(group, scope_for(self._estimates, entry, group, access))

    def _would_lose_its_lanes(self, entry: int, group: Group, access: Access) -> bool:
        """To a scan, or to a later axis that has not far more work, as in `centres[distances.argmin(1)]`."""
        outline, home = self._estimates.outline, access.home
        form, (operand, *_), flags = outline[entry]
        has_pairs = outline[operand][2] & EXPANSION or self._estimates.nested_steps[operand] > 1
        if flags & EXPANSION or not has_pairs or home == TOP:
            return False
        if self._is_in_scan(group, access):
            return True
        axes = next(each for each in (range(group.outer), *group.scopes.values()) if home in each)
        later = group.extents[home + 1 : axes.stop]
        if tuple(later) == reduced_shape(form):  # the same pairs, which a row's passes then share
            return False
        is_minor = is_small_part(self._estimates.steps_within(entry), math.prod(later))
        return not is_minor and unrolled_axes(later) < len(later)
