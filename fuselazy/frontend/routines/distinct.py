"""`unique` of integers in a narrow range, such as labels, by counting them and with no sort."""

from typing import Any

import numpy

from ...graph.terms import INT32, INT64
from ..array import is_stored
from ..building import operand
from ..gathering import measured_span
from .samples import samples_of
from .table import routine
from .tallies import is_few, tally


@routine("unique")
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    if not is_stored(ar) or not numpy.can_cast(ar.dtype, INT64) or return_index or axis is not None:
        return None
    if not sorted or (samples := samples_of([ar], None)) is None:
        return None
    (labels,) = samples.columns
    low, high = measured_span(operand(labels, INT64, at_once=True))
    if not is_few(high + 1 - low, labels.size):
        return None
    counts = tally(samples, (labels.astype(INT64) - low).astype(INT32), high + 1 - low)
    present = numpy.flatnonzero(counts)
    found = [samples.adopt((present + low).astype(ar.dtype))]
    if return_inverse:
        ranks = samples.adopt(numpy.cumsum(counts > 0) - 1)
        found.append(ranks.take(ar.astype(INT64) - low, mode="clip"))
    if return_counts:
        found.append(samples.adopt(counts[present]))
    return tuple(found) if len(found) > 1 else found[0]
