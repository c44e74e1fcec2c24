// Follows a kernel's text, and tells machine.cpp what it needs to know of the library.

extern "C" {
extern char __ehdr_start[] __attribute__((visibility("hidden")));
extern char __bss_start[] __attribute__((visibility("hidden")));
extern char _end[] __attribute__((visibility("hidden")));

static void run_thread(const void* arguments) { fused(*(const Arguments*)arguments); }

struct {
  void (*run)(const void*);
  unsigned long argument_bytes;
  const char *image, *shared, *end;  // `__shared__` variables are the only ones in the zeroed section
  unsigned long most_threads;
} emulated_kernel = {run_thread, sizeof(Arguments), __ehdr_start, __bss_start, _end, MOST_THREADS};
}
