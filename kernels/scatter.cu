// Values written to listed places. A thread takes one of them.
//
// Of those that name one place the last must stay, so they first hold a contest for it, whose outcome does
// not depend on their timing. If they are few, each just looks at all that follow it.
//
// The host packs `Arguments` in runtime/scatter.py.

typedef long long i64;

enum Step { CLEAR, CONTEST, WRITE_WINNERS, WRITE_LAST, FILL };

struct Arguments {
  i64 step;
  unsigned char* target;
  i64 size, item_bytes;
  const i64* places;
  const unsigned char* values;
  unsigned* winners;  // by place
  i64 first, stop;    // the tasks of this launch
};

struct Pair { i64 low, high; };

template <class T> __device__ __forceinline__ void move(const Arguments& job, i64 from, i64 to) {
  ((T*)job.target)[to] = ((const T*)job.values)[from];
}

__device__ __forceinline__ bool is_named_again(const Arguments& job, i64 task) {
  bool found = false;
  for (i64 later = task + 1; later < job.stop; ++later) found |= job.places[later] == job.places[task];
  return found;
}

extern "C" __global__ void __launch_bounds__(128, 1) fused(const Arguments job) {
  const i64 task = job.first + i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (task >= job.stop) return;
  const i64 place = job.places[task], from = job.step == FILL ? 0 : task;
  if (place < 0 || place >= job.size) return;
  if (job.step == CLEAR) job.winners[place] = 0;
  else if (job.step == CONTEST) atomicMax(job.winners + place, unsigned(task));
  else if (job.step == WRITE_WINNERS && job.winners[place] != task) return;
  else if (job.step == WRITE_LAST && is_named_again(job, task)) return;
  else if (job.item_bytes == 1) move<unsigned char>(job, from, place);
  else if (job.item_bytes == 2) move<short>(job, from, place);
  else if (job.item_bytes == 4) move<int>(job, from, place);
  else if (job.item_bytes == 8) move<i64>(job, from, place);
  else move<Pair>(job, from, place);
}
