"""The composed routines give NumPy's values, dtypes, memory order and errors, and do not fall back."""

import os
import warnings

import numpy
import pytest
from guards import guard_pages
from support import assert_same, computed, counting, lattice, random

import fuselazy

# `a` and `b` are 6 x 8, `c` is 4 x 5 x 3, `v` has 8 elements and `w` 6. `n` has NaN, and `s` infinities too.
FUSED = """
np.tile(a, 2); np.tile(v, (3, 1)); np.tile(a, [2, 1, 3]); np.tile(a, (1, 1, 1)); np.tile(c, (2, 2))
np.repeat(a, 3); np.repeat(a, 2, axis=0); c.repeat(2, -1); np.repeat(a, 1, 1)
np.meshgrid(v, w); np.meshgrid(v, w, [1, 2], indexing="ij"); np.meshgrid(a, w, sparse=True)
np.meshgrid(v, w, copy=False); np.meshgrid(v)
np.indices((3, 4)); np.indices([2, 3, 300], "int8"); np.indices((5,), float)
np.fromfunction(lambda i, j, k: i * j + k, (4, 5), k=2)
np.mgrid[0:4, 2:9:2]; np.mgrid[-1:1:7j, :3, 2:0:-0.3]
np.linspace(0.1, 7, 23); np.linspace(3, -1, 9, endpoint=False); np.linspace(2, 2, 5)
np.linspace(-7, 3, 8, dtype="i2"); np.linspace(0, 1, 7, dtype="f4"); np.linspace(v + 0, 9.1, 7)
np.linspace(a.copy(), v + 0, 4, False, axis=-1); np.linspace(0, [0.1, 0.7], 11, axis=1)
np.linspace(w[:, None] + 0.3, v + 9, 7); np.linspace(0, 5e-324, 9)
np.repeat(a, [1, 0, 2, 3, 1, 1], 0); np.repeat(v, np.arange(8)); np.diff(a, prepend=0.5, append=b)
np.round(c.astype(int).T); np.nancumsum(n)
np.nancumsum(n, 0, float); np.nancumprod(n, axis=1); np.nancumsum(a > 2, 1)
np.linalg.outer(v, w); np.linalg.cross(c, c[::-1]); np.linalg.diagonal(c, offset=1); np.linalg.trace(c)
np.linalg.matrix_transpose(c); np.linalg.vector_norm(a); np.linalg.vector_norm(c, axis=1, ord=1)
np.unstack(c, axis=1); np.fft.fftshift(c)
np.fft.ifftshift(c, 1); np.fft.ifftshift(c, [0, -1]); np.cumulative_sum(v); np.cumulative_prod(a, axis=0)
np.tril(a); np.triu(c, 1); np.tril(v, -2); np.triu(a, -100)
np.diff(a); np.diff(c, 2, axis=0); np.diff(a, 0); np.diff(a > 2); np.ediff1d(a)
np.gradient(a); np.gradient(a, 0.3, axis=1); np.gradient(v, edge_order=2)
np.gradient(a, 2, 0.7, edge_order=2)
np.gradient(a, uneven, axis=1); np.gradient(a, uneven, axis=-1, edge_order=2)
np.gradient(v, np.arange(8) * 2)
np.trapezoid(a); np.trapezoid(a, dx=0.5, axis=0); np.trapezoid(a, v); np.trapezoid(v)
np.trapezoid(a, b, axis=0)
np.polyval([0.1, -2, 3], a); np.polyval(w, v); np.polyval(a, w[:, None])
np.polynomial.polynomial.polyval(v + 0, a.copy()); np.polynomial.legendre.legval(0.3, c.copy())
np.polynomial.chebyshev.chebval(v + 0, a.copy(), False); np.polynomial.hermite.hermval([1, 2], a[:1].copy())
np.outer(v, w); np.outer(a, [1, 2]); np.kron(a, b); np.kron(v, w)
np.cross(c, c[::-1]); np.cross(c, [1, 2, 3], axisc=0); np.cross(a[:3], b[3:], axis=0); np.cross(v[:3], w[:3])
np.isclose(a, b, atol=1); np.isclose(s, s); np.isclose(s, s, equal_nan=True); np.isclose(a, 2.1, 0.1)
np.isclose(3, a)
np.allclose(a, b); np.allclose(a, a + 1e-9); np.array_equal(a, a + 0); np.array_equal(a, v)
np.array_equal(s, s)
np.array_equal(s, s + 0, equal_nan=True); np.array_equiv(a, v); np.array_equiv(a, w); np.isposinf(s)
np.isneginf(s)
np.nan_to_num(s); np.nan_to_num(s, nan=-1, posinf=9, neginf=-9.5); np.nan_to_num(s, copy=False) is s
np.nan_to_num(a)
np.nansum(n); np.nansum(n, 0); np.nansum(n, (0, 1), float, keepdims=True); np.nanprod(n, axis=1)
np.nansum(a > 2, 1)
np.nanmean(n); np.nanmean(n, 1); np.nanmean(n, 0, keepdims=True); np.nanmean(n[2])
np.nanvar(n); np.nanvar(n, 1, ddof=1); np.nanstd(n, 0, keepdims=True); np.nanstd(n, 0, float, ddof=4)
np.nanmin(s); np.nanmax(s, 1); np.nanmin(n, 0, keepdims=True); np.nanmax(n[2])
np.nanargmin(n); np.nanargmax(n, 0); np.nanargmin(s, axis=0, keepdims=True); np.nanargmax(n, 1)
np.nanargmin(n[2])
np.ptp(a); np.ptp(c, (0, 2)); np.ptp(n, 1, keepdims=True); np.ptp(a > 2)
np.average(a); np.average(a, 0, returned=True); np.average(a, weights=b); np.average(a, 1, v, True)
np.average(a, 0, b + 1, True, keepdims=True); np.average(a, weights=b * 0); np.average(v, 0, v, True)
np.average(a[None] + a[:2, None], (2, 1), b.T + 9, True); np.average(a[None], (-2, -1), b + 9)
np.copyto(a, b); np.copyto(a, 7, where=b > 2); np.copyto(a, v, where=v > 2)
np.copyto(a[1:], a[:-1], where=b[1:] > 1)
np.copyto(a, b * 1.5, "unsafe", b > 1); np.copyto(a > 1, b); np.putmask(a, b > 2, 9); np.putmask(a, a > 2, b)
np.fill_diagonal(a, 9); np.fill_diagonal(a.T, 2.5)
np.select([a > 3, b > 2], [a, v], 0.5); np.select([v > 2], [1.5], a); np.select([a > 1, a > 0], [1, 2])
np.broadcast_arrays(a, v, 2); np.atleast_1d(v); np.atleast_2d(v, a); np.atleast_3d(v, a, c)
np.atleast_2d(v[0, ...])
np.fliplr(c); np.flipud(v); [np.rot90(c, k, (2, 0)) for k in range(-1, 4)]; np.rot90(a, 1, (0, 0))
np.hsplit(a, 2); np.vsplit(a, [1, 4]); np.dsplit(c, 3); np.hsplit(a, 3)
np.diagonal(a); (c + 1).diagonal(-1, 2, 0); np.diagonal(a, 9); np.diag(a, 2); np.diagonal(v); np.trace(a * b)
c.trace(1)
np.lib.stride_tricks.sliding_window_view(a * b, 3, 1).sum(-1)
np.lib.stride_tricks.sliding_window_view(a, (2, 3))
np.searchsorted([1, 2, 2, 4], a); np.arange(5).searchsorted(s, "right"); np.digitize(c, [3, 2.5, 0], True)
np.interp(s, np.arange(8) ** 2 / 9, v); np.interp(c, [0, 3], [1, -1], left=7, right=np.nan)
np.interp(s, [7, -1, 2.5], [1, 2, 5], 9, period=-3); np.interp(c, np.arange(8) / 3, v, period=2.5)
np.convolve(v, w); np.convolve([1, 2], v, "same"); np.convolve(v, w[:5], "same"); np.convolve(v, v, "valid")
np.correlate(v, w); np.correlate(s[1], [2.5, 1, 0, 3], "same"); np.correlate(v, [2], "full")
np.sum([a, b, a], axis=0); np.sum((a > 1, b > 1), 0); np.mean([a, b.astype("i2"), s], 0); np.prod([a, b], 0)
np.max([s, b, a], axis=0); np.amin([a], 0); np.all([a, b], 0); np.any([a > 3, b], axis=0)
np.fmin.reduce([s, b]); np.logical_xor.reduce((a, b, a > 1)); np.bitwise_or.reduce([a, b], axis=0)
np.argmax([a, b], 0); np.max([a, b]); np.sum([a, b], 1); np.sum([a, b], axis=0, keepdims=True)
np.sum([-0.0 * a], 0); np.polynomial.polynomial.polyval(a, w); np.polynomial.chebyshev.chebval(c, [2])
np.polynomial.legendre.legval(a, [1, 2, 3, 4]); np.polynomial.hermite_e.hermeval(v, c=w, tensor=False)
np.polynomial.laguerre.lagval(a, [1, 0.5]); np.polynomial.hermite.hermval(a, w > 1)
np.polynomial.polynomial.polyval2d(a, b, c[0]); np.polynomial.legendre.legval2d(a, s, [[1, 2, 3]])
np.polynomial.chebyshev.chebval2d(a, b, c[0, :, :1]); np.polynomial.hermite.hermval2d(c, c, a[:4, :4])
np.median(s, 0); np.median(c, -1, keepdims=True); np.median(c, (0, 1)); np.median(c, (2, 0), keepdims=True)
np.median([a, b, s], 0); np.nanmean([n, a], axis=0); np.linalg.norm((a, b), axis=0); np.ptp([a, b])
np.average([a, b], 0, [1, 3]); np.nanmax([n, b], 0); np.nansum([n, a > 1], 1)
np.isin(a, [1, 3]); np.isin(c, v[:5], invert=True); np.isin(s, [np.nan, np.inf, 0]); np.isin(a.T, 2)
np.isin(a.astype("u1"), [-1, 258, 3]); np.isin(a > 2, [[True]]); np.isin(a.astype("i8"), [2.0, 2.5])
np.piecewise(a, [a > 3, a < 1], [lambda x: x * 2, 7]); np.piecewise(a, (b > 2,), [1, lambda x, k: x + k], 3)
np.piecewise(a, [a > 99, a > 2, a > 3], [lambda x: 1 // 0, np.square, lambda x: 5])
np.extract(b > 2, a).sum()
np.choose(a > 2, [a, v]); np.choose((a > 1) + (b > 2) * 1, (b, 7, w[:, None])); np.choose(v > 1, [1, 2.5])
np.choose(a.astype("i1") - 2, [a, b, s], mode="wrap"); np.choose(a.astype("i2") - 2, b[:3], mode="clip")
np.choose(np.argmax(c, 0), c); np.choose(a > 99, [v]); np.choose(b > 2, [b, v], a)
np.choose([[0], [1]], [v, np.float32(2)]); np.choose(a > 2, [b.astype("u1"), np.asarray(-3)])
np.unwrap(a * 2.5); np.unwrap(c * 3.0, axis=0); np.unwrap(s * 1.0, 2.5, period=2)
np.unwrap(v * 1.0, period=4)
len(a[b > 2]); c[c[..., 0] > 1].size; np.linalg.norm((a + 1.5)[b > 2]); np.linalg.norm((a + 1.5)[b > 99])
np.linalg.norm(a, "fro"); [np.linalg.norm(a, k) for k in (1, -1, np.inf, -np.inf)]; np.linalg.matrix_norm(c)
np.linalg.norm(c, 1, (2, 0)); np.linalg.norm(c, -np.inf, (-3, 2), True); np.linalg.norm(s, 0, 1)
np.linalg.vector_norm(c, ord=-np.inf, keepdims=True); np.linalg.vector_norm(a, ord=1)
np.linalg.norm(a, 3, 1); np.linalg.norm(v, 1.5); np.linalg.norm(c, -2, 0, True)
np.linalg.vecdot(a[:, None] + a, v); np.linalg.matmul(w[:, None] + v, v)
np.delete(a, 2, 1); np.delete(c, -1, 1); np.delete(a, 7); np.delete(c, slice(1, 3), 0); np.delete(a, [4], 0)
np.delete(c, slice(3, 1), 1); np.delete(c, [0, -2, 0], 1); np.delete(a, (5, 1), 0)
np.insert(a, 0, 1, 1); np.insert(v, 8, 2.7); np.insert(a, -2, w, 1); np.insert(a, 3, b[:2], 0)
np.insert(a, 1, [[1], [0]], 1); np.insert(c, -4, v[:3], 0); np.insert(a, 5, v * 1.5)
np.sort(s[:, :4]); np.sort(s[:3], 0, "stable"); np.sort(c.transpose(1, 2, 0), 1); s[1:5].sort(0)
a[::2, 1:4].sort(stable=True)
np.diag(v); np.diag(s[1], 2); np.diag(w, -3); np.tri(4); np.tri(3, 5, -1, bool); np.tri(2, k=9, dtype="u1")
np.isin(a.astype("i2") - 3, np.arange(-1, 60, 3)); np.isin(c.astype("u1"), [[4] * 9, [-300] * 9], invert=True)
np.vander(v, 4); np.vander(s[1], 2, True)
np.unravel_index(a.astype("u1") * 9, (2, 3, 8)); np.unravel_index(v.astype(int), [3, 2], "F")
np.unravel_index(v.astype(int), 6); np.ravel_multi_index(a[:3].astype("i2").copy(), (6, 7, 8))
np.ravel_multi_index((v.astype(int) - 2, a.astype("u1", "C")), (3, 4), ("wrap", "clip"), "F")
"""
UNUSUAL = """
np.linspace(v, w, 3); np.linspace(v, 1, 3, axis=2); np.linspace(a.T, 1, 3); np.linspace(v, 1, 3, retstep=True)
np.linspace(v.astype("f2"), 1, 3); np.linspace(v > 1, 1, 3); np.linspace(0, 1, 3, dtype=object)
np.linspace(0, 1, 3, dtype="none"); np.polyval(a, w); np.polynomial.polynomial.polyval(w, a, False)
np.polynomial.polynomial.polyval(a.T, b); np.polynomial.polynomial.polyval(v, a[:0]); np.polyval(a, 0.3)
np.tile(a, 0); np.tile(a, -1); np.tile(a, 1.5); np.tile(a, ()); np.tile([1, 2], 2); np.repeat(a, 0)
np.repeat(a, -1)
np.repeat(a, 2, 2); np.repeat(a, [1, 2], 0); np.repeat(w, [1, -1, 1, 1, 1, 1]); np.repeat(a, [2], 0)
np.repeat(3, 4)
np.meshgrid(v, w, indexing="x"); np.meshgrid(); np.indices((2, 0)); np.indices((2, 3), sparse=True)
np.indices((2, -1))
np.mgrid[0:5]; np.mgrid[0:1:1j, 0:2]; np.mgrid[3:0, 0:2]; np.ogrid[0:2, 0:3]
np.linspace(0, 1, 5, retstep=True)
np.linspace(2, 2, 4); np.linspace(0, 1, -1); np.linspace(v, 9, 3); np.fromfunction(lambda i: None, (3,))
np.diff(a, -1); np.diff(a, axis=2); np.diff(a, 9); np.diff(a, prepend=w); np.ediff1d(v, to_end=v)
np.gradient(a, 1, 2, 3); np.gradient(a, v); np.gradient(a[:1]); np.gradient(a, edge_order=3)
np.gradient(a, axis=2); np.gradient(np.tile(v, 4), np.longdouble(0.3))
np.trapezoid(a, w); np.trapezoid(a[:, :1]); np.polyval([], v); np.outer(v, w, out=a); np.cross(a, b)
np.kron(a, v)
np.isclose(a, w); np.isclose(a, b, atol=v); np.isclose(a, True); np.array_equal(a, [[1], [2, 3]])
np.array_equal(a, "a")
np.nansum(n, 2); np.nansum(n, where=a > 1); np.nanmean(n, dtype=int); np.nanmin(n, initial=1)
np.nanargmin(n, (0, 1))
np.nansum(n, [0]); np.nanvar(n, correction=1); np.nanmax(n[:0]); np.nansum(a=n); np.nanmax(n, 0, out=v)
np.ptp(a, 3)
np.average(a[None], (2, 1), b); np.average(a[None], (1, 1), b); np.average(a[None], (1, 3), b)
np.average(a, weights=v); np.average(a, 0, v); np.copyto(a, w); np.copyto(a, b, where=b)
np.copyto(np.diag(a), 1)
np.putmask(a, b > 2, v); np.putmask(a, v > 2, 1); np.fill_diagonal(a, w); np.fill_diagonal(v, 1)
np.linalg.vector_norm(a, keepdims=True, ord=np.inf)
np.linalg.outer(a, v); np.linalg.cross(a, b); np.linalg.vector_norm(c, axis=(0, 2)); np.unstack(a, axis=2)
np.fft.fftshift(a, 2); np.cumulative_sum(a); np.cumulative_sum(v, include_initial=True); np.linalg.trace(v)
np.select([a], [b]); np.select([], []); np.select([a > 1], [w]); np.broadcast_arrays(a, w); np.fliplr(v)
np.hsplit(v, 2)
np.searchsorted([], a); np.searchsorted(b, a); np.searchsorted(v, a, "middle"); np.searchsorted([np.nan], s)
np.searchsorted(v, a, sorter=np.argsort(v)); np.searchsorted([1j], a); np.searchsorted(["a"], a)
np.digitize(a, [1, 3, 2]); np.digitize(a * 1j, [1]); np.digitize(a, 2); np.digitize(a, [0, np.nan])
np.interp(a, [1], [2]); np.interp(a, [1, 2], [1]); np.interp(a, [0, 2], [1j, 2]); np.interp(a, v, v, period=3)
np.interp(a, [0, 3], [np.inf, 1]); np.interp(a, [-np.inf, 3], [0, 1]); np.interp(a, [0, 1], [0, 1], "a")
np.convolve(a, v); np.convolve(v, []); np.convolve(v, 2); np.convolve(v, w, "s"); np.convolve(v, [np.inf, 1])
np.correlate(w, v, "same"); np.correlate(v, w * 1j); np.correlate(v > 1, w > 1); np.correlate(v, w, 2)
np.sum([a, v], 0); np.sum([a, 1], 0); np.max([a, b], 3); np.sum([a, b], 0.0); np.sum([a, b], dtype="f4")
np.subtract.reduce([a, b]); np.add.reduce([a, b], 1); np.add.reduce([a, b], out=a); np.sum([a, b * 1j], 0)
np.polynomial.polynomial.polyval(v, a); np.polynomial.chebyshev.chebval(a, [])
np.polynomial.polynomial.polyval2d(a, v, b); np.polynomial.polynomial.polyval2d(a, b, v)
np.interp(a, v, v, period=0); np.interp(a, [0, np.inf], [0, 1], period=2); np.interp(a, v, v, period=np.nan)
np.astype([a, b], "f4"); np.median(a, 2); np.median(a, (0, 0)); np.median(a, (0, 1)); np.median(a, 0, v)
np.median(a[:0], 0); np.median([a, v], 0); np.nanmean([a, 1]); np.linalg.norm([a, b], 2); np.ptp([])
np.isin(a, []); np.isin(a, {1, 2}); np.isin(a, b); np.isin(a, ["a"]); np.isin(a, [1], kind="table")
np.isin(a, [[1], 2])
np.piecewise(a, a > 2, [1, 2]); np.piecewise(a, [a > 2], [1, 2, 3]); np.piecewise(a, [w > 2], [1])
np.piecewise(a, [b], [1]); np.piecewise(a, [a > 2], [lambda x: 2 * x.__array_interface__['version']])
np.piecewise(a, [a > 2], [v]); np.extract(b, a); np.extract(v > 2, a); np.extract(b.T > 2, a.T)
np.inner(a, w); np.inner(a, 2)
np.choose(a, [1, 2]); np.choose(a > 2, [a]); np.choose(-(a > 2).astype(int), [a, b]); np.choose(a > 2, [])
np.choose(a > 2, [a, w]); np.choose(a > 2, [a, "b"]); np.choose(a > 2, [a, b], mode="r"); np.choose(1, [a, b])
np.choose(a > 2, [a.astype("u1"), 300]); np.choose((a > 2).astype("u8"), [a, b]); np.choose(a > 2, 3)
np.choose(a > 2, [a, 1j]); np.choose(a > 2, [a, b], v); np.choose(a > 2, [a] * 40)
np.choose(a > 2, v[0, ...]); np.choose(a > 2, np.array([4, 5], ">f4"))
np.unwrap(a.astype(int), period=3); np.unwrap(a, v[:7]); np.unwrap(a, axis=2); np.unwrap(a[:, :1])
np.unwrap(a * 1j); np.unwrap(a, period=np.float32(2)); np.unwrap(a, period=0); np.unwrap(a, period=-2)
np.linalg.norm(a, -2); np.linalg.norm(a, "nuc"); np.linalg.norm(a, 3); np.linalg.norm(v, "fro")
np.linalg.norm(c, 1); np.linalg.norm(c, axis=(1, 1)); np.linalg.norm(c, axis=(0, 3)); np.linalg.norm(a, 1, 2)
np.linalg.norm(c, axis=(0, 1, 2)); np.linalg.matrix_norm(v); np.linalg.vector_norm(a, ord="fro")
np.delete(a, 8, 1); np.delete(a, 0, 2); np.delete(a, 1.0); np.delete(a, [], 0); np.delete(a, [0, 6], 0)
np.delete(a, slice(None), 0); np.delete(a, slice(0, 5, 2), 1); np.delete(a, w > 2, 0); np.delete(a[:1], 0, 0)
np.delete(c, [0, 1, 2], 2); np.delete(a, True); np.delete(a, slice(0.5, 2))
np.insert(a, 9, 1, 1); np.insert(a, [1, 2], 1, 1); np.insert(a, 1, v, 1); np.insert(a, 1, "x")
np.insert(a, 1, c); np.insert(v, -9, 1); np.insert(a, 1, b[:, :3], 1)
np.insert(v, 1, []); np.insert(a.astype("u1"), 0, 300); np.insert(a, [1], b[:, :2], 1); np.insert(v, 1.0, 1)
a.sort(2); a.sort(None); a.sort(kind="x"); a.sort(order="f"); np.diag(a).sort(); a.sort(0, axis=0)
c[:0].sort()
np.diag(c); np.diag(v, 0.5); np.diag([]); np.diag([1, 2]); np.diag(3); np.tri(0); np.tri(-1); np.tri(2.5)
np.tri(300, k=np.uint8(4)); np.delete(c, [np.uint64(2), 1], 1); np.linalg.norm(a, 1, None, None)
np.linalg.vector_norm(a[0, 0, ...], axis=0); np.tri(3, k=0.5); np.tri(2, dtype=object)
np.isin(a.astype(int), [2**62] * 20); np.isin(a.astype(int), [1] * 20 + [10**9]); np.isin(a > 2, [True] * 20)
np.vander(v); np.vander(a, 3); np.vander(v, 0); np.vander(v, 1); np.vander(v, -1); np.vander(v, 2.0)
np.unravel_index(a, (6, 8)); np.unravel_index(a.astype(int), (2, 2)); np.unravel_index(-v.astype(int), 9)
np.unravel_index(v.astype(int), ()); np.unravel_index(v.astype(int), (0, 9)); np.unravel_index(v > 2, (2, 2))
np.unravel_index(v.astype(int), (3, 3), "K"); np.ravel_multi_index(a[:2], (6, 6))
np.ravel_multi_index(a[:2].astype(int), (6, 2)); np.ravel_multi_index(a[:2].astype(int), (6, 6, 6))
np.ravel_multi_index((a.T.astype(int), 1), (6, 6)); np.ravel_multi_index(v[:2].astype(int), (6, 6))
np.ravel_multi_index((v.astype(int), w.astype(int)), (6, 6)); np.ravel_multi_index([v.astype(int)], 6, "x")
"""
# These add floats in another order than NumPy, divide sums that were, or take powers.
ROUNDED = ("nanvar", "nanstd", "norm(a, 3, 1)", "norm(v, 1.5)", "norm(c, -2")
# ROUTINE_SWEEP=1 tries every case in each of these, which takes minutes.
FORMS = [(dtype, layout) for dtype in ("f8", "f4", "i8", "u1", "?", "f2", "c16") for layout in "CFR"]
FORMS = FORMS if os.environ.get("ROUTINE_SWEEP") else [("f8", "C")]


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def inputs(np, dtype, layout):
    shapes = {"a": (6, 8), "b": (6, 8), "c": (4, 5, 3), "v": (8,), "w": (6,), "n": (6, 8), "s": (6, 8)}
    hosts = {name: lattice(*shape, dtype=dtype, seed=ord(name)) for name, shape in shapes.items()}
    if numpy.dtype(dtype).kind in "fc":
        for name in "ns":
            hosts[name][2] = hosts[name][::2, 1::3] = numpy.nan
        hosts["s"][1, :4] = numpy.inf, -numpy.inf, -0.0, numpy.inf
    hosts["uneven"] = numpy.cumsum(abs(random(8)) + 0.1)
    arrays = {name: np.array(host, order="F" if layout == "F" else "C") for name, host in hosts.items()}
    return {name: array[..., ::-1] for name, array in arrays.items()} if layout == "R" else arrays


def outcome(np, case, dtype, layout):
    """The result, or the class of the error, and then the arrays that a case may write to."""
    names = inputs(np, dtype, layout)
    with warnings.catch_warnings(action="ignore"):
        try:
            return eval(case, {"np": np, **names}), names["a"], names["s"]
        except Exception as error:
            return type(error), names["a"], names["s"]


def memory_order(value):
    if isinstance(value, tuple | list):
        return type(value), list(map(memory_order, value))
    if isinstance(value, type) or not getattr(value, "ndim", 0) or not value.size:
        return None
    steps = [step for step, n in zip(value.strides, value.shape) if n > 1]
    with warnings.catch_warnings(action="ignore"):
        return list(numpy.argsort(numpy.abs(steps))), list(numpy.sign(steps)), value.flags.writeable


def check(case, dtype, layout):
    want = outcome(numpy, case, dtype, layout)
    with counting() as used:
        got = outcome(fuselazy, case, dtype, layout)
    assert memory_order(got) == memory_order(want)
    rtol = 8 * numpy.finfo("f4" if dtype == "f4" else "f8").eps * any(name in case for name in ROUNDED)
    assert_same(got, want, rtol)
    return used


@pytest.mark.parametrize(("dtype", "layout"), FORMS)
@pytest.mark.parametrize("case", cases(FUSED))
def test_routine_is_numpys_with_no_fallback(case, dtype, layout, all_lazy):
    assert check(case, dtype, layout).fallbacks == 0 or dtype in ("?", "f2", "c16")


@pytest.mark.parametrize("case", cases(FUSED)[::5])
def test_routine_keeps_a_narrow_dtype_and_fortran_order(case, all_lazy):
    check(case, "f4" if len(case) % 2 else "u1", "F")


@pytest.mark.parametrize("case", cases(UNUSUAL))
def test_unusual_arguments_get_numpys_answer_or_error(case, all_lazy):
    check(case, "f8", "C")


def test_small_arrays_launch_nothing():
    for case in cases(FUSED):
        assert check(case, "f8", "C").kernels_launched == 0, case


@pytest.mark.any_device
def test_routines_fuse_into_one_kernel(no_leftovers):
    def program(np, x, v):
        rows, columns = np.indices((200, 200))
        across, down = np.meshgrid(v, v)
        slope = np.nan_to_num(np.diff(x)) + np.tile(v, (200, 1)) + np.outer(v, v)
        return np.select([np.isclose(across, down), rows > columns], [slope, np.triu(slope)], 2.0)

    host, vector = lattice(200, 201, dtype="f8"), lattice(200, dtype="f8")
    host[::7, ::3] = numpy.nan
    x, v = computed(host), computed(vector)
    with counting() as used:
        got = program(fuselazy, x, v)
        fuselazy.flush(got)
    assert (used.kernels_launched, used.fallbacks) == (1, 0)
    assert used.peak_bytes < 1.1 * got.nbytes
    assert_same(got, program(numpy, host, vector))


@pytest.mark.any_device
def test_gradients_fuse_with_what_reads_them(no_leftovers):
    def curl(np, u, v, w):
        du, dv, dw = (np.gradient(each, 0.3, 2, 0.7) for each in (u, v, w))
        return np.sqrt((dw[1] - dv[2]) ** 2 + (du[2] - dw[0]) ** 2 + (dv[0] - du[1]) ** 2)

    hosts = [random(30, 40, 50, seed=seed) for seed in range(3)]
    arrays = list(map(computed, hosts))
    with counting() as used:
        got = curl(fuselazy, *arrays)
        fuselazy.flush(got)
    assert (used.kernels_launched, used.peak_bytes) == (1, got.nbytes)
    assert_same(got, curl(numpy, *hosts))


def test_the_gradient_of_a_costly_formula_computes_it_once(all_lazy):
    plan = fuselazy.explain(*fuselazy.gradient(fuselazy.sin(computed(random(40, 50)))))
    assert str(plan).count("sin,") + str(plan).count("sin\n") == 1


@pytest.mark.parametrize("dtype", ["f2", "f4", "i2", "c8"])
def test_a_gradient_rounds_as_numpys_with_any_spacing_and_layout(dtype, all_lazy):
    host = (random(33, 2, 41) * 99).astype(dtype)
    spacings = 0.3, numpy.float64(0.3), numpy.int8(3), numpy.float32(0.3)
    for h, view in zip(spacings, [lambda a: a, lambda a: a.T, lambda a: a[::-1], lambda a: a[:, :, ::-1]]):
        with guard_pages():
            got = fuselazy.gradient(view(computed(host)), h)
            fuselazy.flush(*got)
        want = numpy.gradient(view(host), h)
        assert memory_order(got) == memory_order(want)
        assert_same(got, want)


@pytest.mark.any_device
@pytest.mark.parametrize(
    "case", ["np.nanmean(n, 0)", "np.nanargmax(n, 0)", "np.gradient(v)", "np.trace(a * b)"]
)
def test_on_each_device(case, all_lazy):
    assert check(case, "f4", "C").fallbacks == 0


@pytest.mark.parametrize("name", ["nanmean", "nanmin", "nansum", "nanargmax", "ptp"])
def test_a_reduction_to_one_number_makes_no_temporary(name, no_leftovers):
    x = computed(random(1 << 18))
    with counting() as used:
        getattr(fuselazy, name)(x * 2)
    assert used.peak_bytes < x.nbytes // 16


@pytest.mark.parametrize("name", ["nanmean", "nanmax", "nanstd"])
def test_one_number_from_nothing_but_nan_warns(name):
    with pytest.warns(RuntimeWarning) as caught:
        assert numpy.isnan(getattr(fuselazy, name)(fuselazy.full(40_000, numpy.nan)))
    assert len(caught) == 1


def test_a_growing_history_compiles_nothing_for_its_mean(no_leftovers):
    history = [computed(random(40_000, seed=seed)) for seed in range(12)]
    with counting() as used:
        for length in range(5, 13):
            fuselazy.flush(fuselazy.mean(history[:length], axis=0), fuselazy.std(history[:length], axis=0))
    assert used.kernels_built == 0


@pytest.mark.any_device
def test_a_list_of_shifted_views_is_reduced_in_one_kernel(no_leftovers):
    def eroded(np, a):
        return np.minimum.reduce([a[i : i + 198, j : j + 198] for i in range(3) for j in range(3)])

    host = random(200, 200)
    x = computed(host)
    with counting() as used:
        got = eroded(fuselazy, x)
        fuselazy.flush(got)
    assert (used.kernels_launched, used.peak_bytes) == (1, got.nbytes)
    assert_same(got, eroded(numpy, host))


def test_views_share_writes():
    x = fuselazy.zeros((200, 200))
    line = x.diagonal()
    fuselazy.rot90(x)[0, 199] = 5
    fuselazy.atleast_3d(x)[1, 1, 0] = 3
    assert (line[199], line[1], line.sum()) == (5, 3, 8)
