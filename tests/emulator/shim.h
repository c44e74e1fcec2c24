// Lets g++ build a kernel's CUDA text. Each CUDA thread runs as a fiber of machine.cpp.

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ inline
#define __launch_bounds__(threads, blocks) __attribute__((visibility("hidden")))
#define __shared__ static

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct Index { unsigned x; };

extern "C" {
Index emulated_thread(), emulated_block(), emulated_threads(), emulated_grid();
void emulated_barrier();
unsigned long long emulated_shuffle(unsigned mask, unsigned long long bits, int source, unsigned* alike = 0);
void emulated_read_only(const void* address, unsigned long size);

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(exp) UNARY(exp2) UNARY(expm1)
UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(copysign) BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(hypot)
double fma(double, double, double);
}

#define threadIdx emulated_thread()
#define blockIdx emulated_block()
#define blockDim emulated_threads()
#define gridDim emulated_grid()
#define __popcll __builtin_popcountll
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __syncthreads emulated_barrier

template <class To, class From> static inline To same_bits(From x) { return __builtin_bit_cast(To, x); }
#define __int_as_float same_bits<float, int>
#define __float_as_int same_bits<int, float>
#define __longlong_as_double same_bits<double, long long>
#define __double_as_longlong same_bits<long long, double>

static inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> shift % 32;
}

static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

static inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

template <class T> static inline T __ldg(const T* address) {
  emulated_read_only(address, sizeof(T));
  return *address;
}

static inline void atomicMax(unsigned* address, unsigned value) { *address = *address < value ? value : *address; }

template <class T> static inline void __stwb(T* address, T value) { *address = value; }

template <class T> static inline T __shfl_sync(unsigned mask, T value, int source) {
  if constexpr (sizeof(T) == 4)
    return same_bits<T>(unsigned(emulated_shuffle(mask, same_bits<unsigned>(value), source)));
  else
    return same_bits<T>(emulated_shuffle(mask, same_bits<unsigned long long>(value), source));
}

template <class T> static inline T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, int(threadIdx.x % 32) ^ distance);
}

static inline unsigned __match_any_sync(unsigned mask, int value) {
  unsigned alike = 0;
  emulated_shuffle(mask, value, threadIdx.x % 32, &alike);
  return alike;
}

static inline bool __any_sync(unsigned mask, bool holds) { return __match_any_sync(mask, holds) != mask || holds; }
static inline void __syncwarp() { emulated_shuffle(~0u, 0, 0); }
