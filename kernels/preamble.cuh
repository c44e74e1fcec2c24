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
struct Divisor {
  i64 value;
  u64 factor;  // ceil(2 ** (63 + shift) / value)
  i64 shift;   // ceil(log2(value))
};

INLINE i64 quotient(i64 number, const Divisor& divisor) {
  return i64(__umul64hi(u64(number) << 1, divisor.factor) >> divisor.shift);
}

// How many of `first, first + step, ...` are below `stop`, up to `most`. Only a last block has to count.
INLINE int steps_below(i64 first, i64 stop, i64 step, int most) {
  if (stop - first > step * (most - 1)) return most;
  int steps = 0;
#pragma unroll 1
  for (; first < stop; first += step) ++steps;
  return steps;
}

INLINE int at_most(i64 count, int most) { return count < most ? int(count) : most; }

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
  typedef typename Piece<PIECE_BYTES>::type piece;
  union {
    T items[N];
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
template <int N, class T> INLINE bool all_fit(const T* buffer, i64 steps) {
  return (u64(buffer) | u64(steps) * sizeof(T)) % Pack<T, N>::PIECE_BYTES == 0;
}

template <bool READ_ONLY, int N, bool ALIGNED, class T> INLINE Pack<T, N> load_pack(const T* address) {
  Pack<T, N> pack;
  if (ALIGNED || pack.fits(address)) {
#pragma unroll
    for (int k = 0; k < pack.PIECES; ++k)
      pack.pieces[k] = load<READ_ONLY>((const typename Pack<T, N>::piece*)address + k);
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) pack.items[k] = load<READ_ONLY>(address + k);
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
  const bool adds = u32(place) < places && __ffs(alike) - 1 == lane;
  f64 total = EQUAL_AMOUNTS ? amount * __popc(alike) : amount;
  if constexpr (!EQUAL_AMOUNTS) {
#pragma unroll 1
    for (u32 rest = adds ? alike & (alike - 1) : 0; __any_sync(all, rest); rest &= rest - 1) {
      const f64 other = __shfl_sync(all, amount, rest ? __ffs(rest) - 1 : lane);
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

template <class F> INLINE F scalar_power(F x, F y) {
  return y == 3 ? x * x * x : y == 4 ? (x * x) * (x * x) : F(pow(f64(x), f64(y)));
}
