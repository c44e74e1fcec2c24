// What every generated kernel may use. It includes no header, which keeps NVRTC quick.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE __device__ __forceinline__

constexpr int WARP = 32;

// Division by a run-time constant: a multiplication, where the instruction would take a hundred steps.
template <class I> struct Divisor {
  alignas(8) I value;
  u64 factor;            // ceil(2 ** (8 * sizeof(I) - 1 + shift) / value)
  alignas(8) int shift;  // ceil(log2(value))
};

INLINE i32 quotient(i32 number, const Divisor<i32>& divisor) {
  return i32(__umulhi(u32(number) << 1, u32(divisor.factor)) >> divisor.shift);
}

INLINE i64 quotient(i64 number, const Divisor<i64>& divisor) {
  return i64(__umul64hi(u64(number) << 1, divisor.factor) >> divisor.shift);
}

// How many of `first, first + step, ...` are below `stop`, up to `most`. Only a last block has to count.
template <class I> INLINE int steps_below(I first, I stop, I step, int most) {
  if (stop - first > step * (most - 1)) return most;
  int steps = 0;
#pragma unroll 1
  for (; first < stop; first += step) ++steps;
  return steps;
}

template <class I> INLINE int at_most(I count, int most) { return count < most ? int(count) : most; }

INLINE int lowest_bit(u32 bits) { return __ffs(bits) - 1; }

// The first count from `start` on that belongs to this one of the interleaved parts.
INLINE i64 first_of_part(i64 start, i64 part, i64 parts) {
  return parts == 1 ? start : start + (part + parts - start % parts) % parts;
}

// Neighbouring elements, which move in pieces of up to 128 bits where their address allows.

template <int BYTES> struct Piece;
template <> struct Piece<2> { typedef u16 type; };
template <> struct Piece<4> { typedef u32 type; };
template <> struct Piece<8> { typedef uint2 type; };
template <> struct Piece<16> { typedef uint4 type; };

template <class T, int N> struct Pack {
  static constexpr int PIECE_BYTES = sizeof(T) * N < 16 ? sizeof(T) * N : 16;
  static constexpr int PIECES = sizeof(T) * N / PIECE_BYTES;
  static constexpr int WORDS = (sizeof(T) * N + 3) / 4;
  typedef typename Piece<PIECE_BYTES>::type piece;
  union {
    T items[N];
    u32 words[WORDS];
    piece pieces[PIECES];
  };

  static __device__ __forceinline__ bool fits(const T* address) { return u64(address) % PIECE_BYTES == 0; }
};

// READ_ONLY promises that the kernel writes nothing to this buffer.
template <bool READ_ONLY, class T> INLINE T load(const T* address) {
  if constexpr (READ_ONLY) return __ldg(address);
  else return *address;
}

// Whether every pack of an operand is aligned. `steps` has the bits of its offset and of all its strides.
template <int N, class T> INLINE bool all_fit(const T* buffer, u32 steps) {
  return (u32(u64(buffer)) | steps * u32(sizeof(T))) % Pack<T, N>::PIECE_BYTES == 0;
}

// By how many elements an address lies past the last one at which a pack is aligned.
template <int N, class T> INLINE int past_boundary(const T* address) {
  return u32(u64(address)) % Pack<T, N>::PIECE_BYTES / sizeof(T);
}

template <bool READ_ONLY, int N, bool ALIGNED, class T> INLINE Pack<T, N> load_pack(const T* address) {
  // Narrow elements that are not aligned come in the words that hold them. They are shifted into place after
  // the branch, since work within it would wait for these loads before the next operand's could start.
  constexpr bool BY_WORDS = !ALIGNED && sizeof(T) < 4 && sizeof(T) * N >= 4;
  const u32 skipped = u32(u64(address)) % 4;
  const u32* words = (const u32*)((const u8*)address - skipped);
  Pack<T, N> pack;
  if (ALIGNED || pack.fits(address)) {
#pragma unroll
    for (int k = 0; k < pack.PIECES; ++k)
      pack.pieces[k] = load<READ_ONLY>((const typename Pack<T, N>::piece*)address + k);
  } else if constexpr (BY_WORDS) {
#pragma unroll
    for (int k = 0; k < pack.WORDS; ++k) pack.words[k] = load<READ_ONLY>(words + k);
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) pack.items[k] = load<READ_ONLY>(address + k);
  }
  if constexpr (BY_WORDS) {
    const u32 last = skipped ? load<READ_ONLY>(words + pack.WORDS) : 0;
#pragma unroll
    for (int k = 0; k < pack.WORDS; ++k)
      pack.words[k] = __funnelshift_r(pack.words[k], k + 1 < pack.WORDS ? pack.words[k + 1] : last, 8 * skipped);
  }
  return pack;
}

// `__stwb` is the ordinary store. Written as an assignment, it would be split to match the other branch.
template <int N, class T> INLINE void store_pack(T* address, const Pack<T, N>& pack) {
  if (pack.fits(address)) {
#pragma unroll
    for (int k = 0; k < pack.PIECES; ++k) __stwb((typename Pack<T, N>::piece*)address + k, pack.pieces[k]);
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) address[k] = pack.items[k];
  }
}

// A team is a run of threads that share one task: 1, 2, 4, 8, 16 or 32 of a warp, or a whole block.

INLINE u32 team_mask(int team) {
  return team >= WARP ? 0xffffffffu : ((1u << team) - 1) << (threadIdx.x % WARP & -team);
}

// Shuffles take nothing narrower than an int.
template <class T> INLINE T from_partner(T value, int distance, int team) {
  return T(__shfl_xor_sync(team_mask(team), +value, distance));
}

template <class T> INLINE T from_leader(T value, int team) {
  return T(__shfl_sync(team_mask(team), +value, int(threadIdx.x % WARP & -team)));
}

INLINE u32 lanes_with_the_same(int value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
  u32 lanes = 0;
  for (int lane = 0; lane < WARP; ++lane) lanes |= u32(__shfl_sync(team_mask(WARP), value, lane) == value) << lane;
  return lanes;
#else
  return __match_any_sync(team_mask(WARP), value);
#endif
}

// Each lane of a warp adds to a place of the warp's table. Of those that name one place, the first adds for all.
template <bool EQUAL_AMOUNTS> INLINE void tally(f64* table, i64 places, int place, f64 amount) {
  const u32 all = team_mask(WARP), lane = threadIdx.x % WARP, alike = lanes_with_the_same(place);
  const bool adds = u32(place) < places && lowest_bit(alike) == lane;
  f64 total = EQUAL_AMOUNTS ? amount * __popc(alike) : amount;
  if constexpr (!EQUAL_AMOUNTS) {
#pragma unroll 1
    for (u32 rest = adds ? alike & (alike - 1) : 0; __any_sync(all, rest); rest &= rest - 1) {
      const f64 other = __shfl_sync(all, amount, rest ? lowest_bit(rest) : lane);
      if (rest) total += other;
    }
  }
  __syncwarp();  // another lane may have written the place last
  if (adds) table[place] += total;
}

// Out of range C++ leaves these undefined. They give what the CPU back end gives.

template <class F> INLINE i32 to_i32(F x) { return x > F(-0x1p31) && x < F(0x1p31) ? i32(x) : i32(1u << 31); }
template <class F> INLINE i64 to_i64(F x) { return x > F(-0x1p63) && x < F(0x1p63) ? i64(x) : i64(1ull << 63); }
template <class F> INLINE u64 to_u64(F x) { return x >= F(0x1p63) && x < F(0x1p64) ? u64(x) : u64(to_i64(x)); }

INLINE i32 bits_of(f32 x) { return __float_as_int(x); }
INLINE i64 bits_of(f64 x) { return __double_as_longlong(x); }
INLINE f32 magnitude(f32 x) { return fabsf(x); }
INLINE f64 magnitude(f64 x) { return fabs(x); }
template <class F> INLINE bool sign_bit(F x) { return bits_of(x) < 0; }

template <class U> INLINE U gcd(U a, U b) {
  while (b) {
    U rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

// By squaring, in unsigned arithmetic so that it wraps.
template <class U> INLINE U integer_power(U base, U exponent) {
  U result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

// `powf` is too rough, and `pow` far finer than a float needs. These are Taylor's series, good to 35 bits.

constexpr f64 LN2 = 0.6931471805599453;

INLINE f64 rough_log2(f64 x) {
  const i64 exponent = (bits_of(x) - bits_of(0.7071067811865476)) >> 52;
  const f64 mantissa = __longlong_as_double(bits_of(x) - exponent * (1ll << 52));
  const f64 s = (mantissa - 1) / (mantissa + 1), square = s * s;
  f64 sum = 2 / LN2 / 13;
#pragma unroll
  for (int k = 11; k > 0; k -= 2) sum = fma(sum, square, 2 / LN2 / k);
  return fma(sum, s, f64(int(exponent)));
}

INLINE f64 rough_exp2(f64 x) {
  const f64 shifter = 0x1.8p52, shifted = x + shifter, rest = x - (shifted - shifter);
  f64 terms[10] = {1};
#pragma unroll
  for (int k = 1; k < 10; ++k) terms[k] = terms[k - 1] * LN2 / k;
  f64 sum = terms[9];
#pragma unroll
  for (int k = 8; k >= 0; --k) sum = fma(sum, rest, terms[k]);
  return __longlong_as_double(i64(u64(bits_of(sum)) + (u64(bits_of(shifted)) << 52)));
}

static __device__ __noinline__ f32 rare_power(f32 x, f32 y) { return f32(pow(f64(x), f64(y))); }

INLINE f64 power(f64 x, f64 y) { return pow(x, y); }

INLINE f32 power(f32 x, f32 y) {
  const f64 exponent = y * rough_log2(fabsf(x));
  if (bits_of(x) == 0 && y > 0) return 0;
  if (!(x != 0 && fabsf(x) < 0x1p127f && fabs(exponent) < 1000 && (x > 0 || y == rintf(y)))) return rare_power(x, y);
  const f32 size = f32(rough_exp2(exponent));
  return x < 0 && y * 0.5f != rintf(y * 0.5f) ? -size : size;
}

template <class F> INLINE F scalar_power(F x, F y) {
  return y == 3 ? x * x * x : y == 4 ? (x * x) * (x * x) : power(x, y);
}

// A number that compares with a limit as the root does. Squares decide, unless their rounding could matter.

template <class F> INLINE bool squares_differ(F square, F bound) {
  constexpr F EPSILON = sizeof(F) == 4 ? 0x1p-23 : 0x1p-52, TINY = sizeof(F) == 4 ? 0x1p-126 : 0x1p-1022;
  return magnitude(square - bound) > magnitude(bound) * 4 * (4 * EPSILON) + TINY;  // the margin overflows first
}

template <class F> INLINE F infinity_towards(bool is_up) { return __int_as_float(is_up ? 0x7f800000 : 0xff800000); }

static __device__ __noinline__ f32 rare_hypot(f32 x, f32 y) { return hypotf(x, y); }
static __device__ __noinline__ f64 rare_hypot(f64 x, f64 y) { return hypot(x, y); }

template <class F> INLINE F hypot_beside(F x, F y, F limit) {
  const F square = x * x + y * y, bound = limit * magnitude(limit);
  return squares_differ(square, bound) ? infinity_towards<F>(square > bound) : rare_hypot(x, y);
}

INLINE f32 sqrt_beside(f32 x, f32 limit) { return sqrtf(x); }  // as quick as the test

INLINE f64 sqrt_beside(f64 x, f64 limit) {
  const f64 bound = limit * fabs(limit);
  return x >= 0 && squares_differ(x, bound) ? infinity_towards<f64>(x > bound) : sqrt(x);
}
