// An emulated GPU: it runs a block's threads as fibers, and checks every access that they make.
//
// Kernels are built with -fsanitize=thread and others, but linked against the handlers below. So each load
// and store comes here first, and a fault ends the launch with a message and not with a crash.

#include <ucontext.h>

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <vector>

namespace {

constexpr int MAX_THREADS = 1024, WARP = 32, RECENT = 256;
// Not a whole number of pages, or the tops of all stacks would share a few lines of the cache.
constexpr int STACK_BYTES = (256 << 10) + 576;

struct Kernel {
  void (*run)(const void*);
  unsigned long argument_bytes;
  const char *image, *shared, *end;
};

enum class State { READY, AT_BARRIER, AT_SHUFFLE, DONE };

struct Fiber {
  void* resume[5];
  State state;
  unsigned mask, *alike;
  int source;
  uint64_t offered, received;
};

struct Allocation {
  uintptr_t start, end;
  int device;
  long written = -1, read_only = -1;  // the last launches that did so
};

// Who touched a byte of shared memory, and between which barriers.
struct Shadow {
  long write_epoch = -1, read_epoch = -1;
  int writer, reader;  // the reader is -1 if there were several
};

Fiber fibers[MAX_THREADS];
void* scheduler[5];
std::map<uintptr_t, Allocation> allocations;
Allocation* recent[RECENT];  // by page; they last for one launch
char stacks[MAX_THREADS][STACK_BYTES];
std::vector<Shadow> shadows;
const Kernel* kernel;
const char* arguments;
int current, device, started_fibers;
unsigned block, block_threads, grid;
long epoch, block_epoch, launch;
char fault[256];

__attribute__((noipa)) void jump(void** target) { __builtin_longjmp(target, 1); }

__attribute__((noipa)) void yield(State state) {
  fibers[current].state = state;
  if (!__builtin_setjmp(fibers[current].resume)) jump(scheduler);
}

__attribute__((noipa)) void resume(int thread) {
  current = thread;
  if (!__builtin_setjmp(scheduler)) jump(fibers[thread].resume);
}

void note(const char* what) {
  if (!*fault) snprintf(fault, sizeof fault, "%s (block %u, thread %d)", what, block, current);
}

void fail(const char* what) {
  note(what);
  jump(scheduler);
}

void fiber_main() {
  for (;;) {
    yield(State::DONE);
    kernel->run(arguments);
  }
}

__attribute__((noipa)) void start_fiber(int thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&context, fiber_main, 0);
  current = thread;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

bool within(const void* address, size_t size, const void* start, size_t length) {
  uintptr_t offset = uintptr_t(address) - uintptr_t(start);
  return offset <= length && size <= length - offset;
}

bool holds(const Allocation& allocation, const void* address, size_t size) {
  return within(address, size, (void*)allocation.start, allocation.end - allocation.start);
}

Allocation* allocation_of(const void* address, size_t size) {
  Allocation*& guess = recent[uintptr_t(address) / 4096 % RECENT];
  if (guess && holds(*guess, address, size)) return guess;
  auto after = allocations.upper_bound(uintptr_t(address));
  if (after == allocations.begin()) return nullptr;
  Allocation& found = (--after)->second;
  return holds(found, address, size) ? guess = &found : nullptr;
}

void check_shared(Shadow& shadow, bool write) {
  if (shadow.write_epoch == epoch && shadow.writer != current) fail("a race in shared memory");
  if (write) {
    if (shadow.read_epoch == epoch && shadow.reader != current) fail("a race in shared memory");
    shadow.write_epoch = epoch, shadow.writer = current;
  } else {
    if (shadow.write_epoch < block_epoch) fail("a read of shared memory that was never written");
    shadow.reader = shadow.read_epoch == epoch && shadow.reader != current ? -1 : current;
    shadow.read_epoch = epoch;
  }
}

bool on_stack(const void* address, size_t size) { return within(address, size, stacks[current], STACK_BYTES); }

void check(const void* address, size_t size, bool write) {
  if (on_stack(address, size)) return;
  // The rest of an aligned word may be read along with its first byte, since no page ends within it.
  if (!write && size == 4 && uintptr_t(address) % 4 == 0 && allocation_of(address, 1)) size = 1;
  if (Allocation* found = allocation_of(address, size)) {
    if (found->device != device) fail("an access to another GPU's memory");
    if (write) found->written = launch;
    if (found->written == launch && found->read_only == launch) fail("a read-only load of written memory");
  } else if (within(address, size, kernel->shared, kernel->end - kernel->shared)) {
    for (size_t k = 0; k < size; ++k) check_shared(shadows[(const char*)address - kernel->shared + k], write);
  } else if (write || !(within(address, size, arguments, kernel->argument_bytes) ||
                        within(address, size, kernel->image, kernel->end - kernel->image))) {
    fail(write ? "a store out of bounds" : "a load out of bounds");
  }
}

// Run each ready thread until it waits or ends, until all have ended.
void run_block(int threads, bool backwards) {
  block_epoch = ++epoch;
  for (int t = 0; t < threads; ++t) fibers[t].state = State::READY;
  for (;;) {
    bool ran = false;
    for (int k = 0; k < threads && !*fault; ++k) {
      int t = backwards ? threads - 1 - k : k;
      if (fibers[t].state == State::READY) resume(t), ran = true;
    }
    if (*fault) return;
    int done = 0, waiting = 0;
    for (int t = 0; t < threads; ++t) {
      done += fibers[t].state == State::DONE;
      waiting += fibers[t].state == State::AT_BARRIER;
    }
    if (done == threads) return;
    if (waiting == threads) {
      ++epoch;
      for (int t = 0; t < threads; ++t) fibers[t].state = State::READY;
    } else if (!ran) {
      return note("a barrier or shuffle that some threads never reach");
    }
  }
}

}  // namespace

extern "C" {

void machine_allow(uintptr_t start, size_t size, int owner) { allocations[start] = {start, start + size, owner}; }
void machine_forbid(uintptr_t start) { allocations.erase(start); }

// An empty string, or the first fault.
const char* machine_launch(const Kernel* code, const char* words, unsigned blocks, int threads, int on,
                           bool backwards) {
  kernel = code, arguments = words, block_threads = threads, grid = blocks, device = on, *fault = 0, ++launch;
  memset(recent, 0, sizeof recent);
  shadows.assign(kernel->end - kernel->shared, Shadow());
  for (; started_fibers < threads; ++started_fibers) start_fiber(started_fibers);
  for (unsigned k = 0; k < blocks && !*fault; ++k) {
    block = backwards ? blocks - 1 - k : k;
    run_block(threads, backwards);
  }
  if (*fault) started_fibers = 0;  // they were left in the middle of the kernel
  return fault;
}

struct Index { unsigned x; };
Index emulated_thread() { return {unsigned(current)}; }
Index emulated_block() { return {block}; }
Index emulated_threads() { return {block_threads}; }
Index emulated_grid() { return {grid}; }
void emulated_barrier() { yield(State::AT_BARRIER); }

void emulated_read_only(const void* address, unsigned long size) {
  if (Allocation* found = allocation_of(address, size)) found->read_only = launch;
}

// The bits that the source offers, and in `alike` the lanes that offer the same as this one.
uint64_t emulated_shuffle(unsigned mask, uint64_t bits, int source, unsigned* alike) {
  Fiber *self = &fibers[current], *warp = &fibers[current / WARP * WARP];
  self->alike = alike;
  if (!(mask >> current % WARP & 1) || source < 0 || source >= WARP || !(mask >> source & 1))
    fail("a shuffle with a lane outside its mask");
  self->state = State::AT_SHUFFLE, self->mask = mask, self->source = source, self->offered = bits;
  for (int lane = 0; lane < WARP; ++lane) {
    if (mask >> lane & 1 && (warp[lane].state != State::AT_SHUFFLE || warp[lane].mask != mask)) {
      yield(State::AT_SHUFFLE);
      return self->received;
    }
  }
  for (int lane = 0; lane < WARP; ++lane) {  // the last to arrive serves them all
    if (!(mask >> lane & 1)) continue;
    warp[lane].received = warp[warp[lane].source].offered, warp[lane].state = State::READY;
    for (int other = 0; warp[lane].alike && other < WARP; ++other)
      *warp[lane].alike |= (mask >> other & 1 && warp[other].offered == warp[lane].offered ? 1u : 0) << other;
  }
  return self->received;
}

// A GPU needs every access to be aligned to its own size.
#define ACCESS(name, size, write)                                         \
  void __tsan_##name##size(void* address) {                               \
    if (on_stack(address, size)) return;                                  \
    check(address, size, write);                                          \
    if (uintptr_t(address) % size && allocation_of(address, size)) fail("a misaligned access"); \
  }                                                                       \
  void __tsan_unaligned_##name##size(void* address) { check(address, size, write); }
#define ACCESSES(size) ACCESS(read, size, false) ACCESS(write, size, true)
ACCESSES(1) ACCESSES(2) ACCESSES(4) ACCESSES(8) ACCESSES(16)
void __tsan_read_range(void* address, size_t size) { check(address, size, false); }
void __tsan_write_range(void* address, size_t size) { check(address, size, true); }
void __tsan_init() {}

#define UNDEFINED(name, what) void __ubsan_handle_##name() { fail(what); }
UNDEFINED(type_mismatch_v1, "a misaligned access")
UNDEFINED(out_of_bounds, "an index out of an array's bounds")
UNDEFINED(add_overflow, "a signed overflow")
UNDEFINED(sub_overflow, "a signed overflow")
UNDEFINED(mul_overflow, "a signed overflow")
UNDEFINED(negate_overflow, "a signed overflow")
UNDEFINED(divrem_overflow, "an integer division that traps")
UNDEFINED(shift_out_of_bounds, "a shift out of range")
UNDEFINED(float_cast_overflow, "a cast out of range")
}
