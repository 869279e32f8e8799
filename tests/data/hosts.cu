// Ways to launch. g++ runs each `go` for n from 0 to 7, and the audit must find the same launches.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <map>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#ifdef __CUDACC__
#define KERNEL template <int N> __global__ void k(float *p, int s) { p[threadIdx.x * s + N] = 0; }
#define LAUNCH(kernel, grid, block, s) kernel<<<grid, block>>>(nullptr, s)
#endif
typedef void (*Kernel)(float *, int);

namespace wrappers { KERNEL
template <int N> void inner(int threads, int s = 5) { LAUNCH(k<N>, 64 / threads, threads, s); }
static void outer(int s) { inner<1>(32, s); inner<2>(64); }
void go(int n) { outer(3); outer(4); }
}
namespace cases { KERNEL
void go(int n) {
  int threads = 32, s = 1;
  switch (n) {
    case 0: threads = 64;
    case 1: LAUNCH(k<1>, 1, threads, s); break;
    case 2: case 3: { s = 2; LAUNCH(k<2>, 1, 128, s); } return;
    default: LAUNCH(k<3>, 2, 96, 7);
  }
}
}
namespace switch_on_the_block { KERNEL
void go(int n) {
  dim3 block(n * 32);
  switch (block.x) { case 64: LAUNCH(k<64>, 1, block, 1); break; case 128: LAUNCH(k<128>, 1, block, 1); }
}
}
namespace switch_on_the_instance { KERNEL
template <int N> void run() {
  if (N > 2) return;
  switch (N) { case 1: LAUNCH(k<1>, 1, 32, 1); break; default: LAUNCH(k<1>, 1, 64, 1); }
}
void go(int n) { run<1>(); run<3>(); }
}
namespace asserted { KERNEL
void go(int n) {
  int threads = 256 / (n % 2 + 1);
  if (!(threads == 256 || threads == 128)) abort();
  if (threads == 256) LAUNCH(k<1>, 1, threads, 1); else LAUNCH(k<2>, 1, threads, 1);
}
}
namespace dispatch_macro { KERNEL
#define BOOL_SWITCH(test, NAME, ...) [&] { if (test) { constexpr static bool NAME = true; return __VA_ARGS__(); } \
  else { constexpr static bool NAME = false; return __VA_ARGS__(); } }()
void go(int n) {
  int s = 3;
  BOOL_SWITCH(n & 1, A, [&] { BOOL_SWITCH(n & 2, B, [&] { auto f = &k<A + 2 * B>; LAUNCH(f, 1, 32 << A, s); }); });
}
}
namespace generic_lambda { KERNEL
template <class F> void dispatch(int n, F &&f) {
  if (n < 4) f(std::integral_constant<int, 32>{}); else f(std::integral_constant<int, 64>{});
}
void go(int n) { dispatch(n, [&](auto size) { LAUNCH(k<decltype(size)::value>, 1, size.value, 2); }); }
}
namespace fold { KERNEL
template <int N> bool one(int n) { if (n != N) return false; LAUNCH(k<N>, 1, 32 * N, N); return true; }
template <int... N> void all(int n) { (one<N>(n) || ...); }
void go(int n) { all<1, 2, 4>(n); }
}
namespace recursion { KERNEL
template <int N> void from(int n) {
  if (n == N) LAUNCH(k<N>, 1, 32 * N, 1);
  else if constexpr (N > 1) from<N - 1>(n);
}
void go(int n) { from<3>(n); }
}
namespace pointers { KERNEL
void go(int n) {
  Kernel kernel = nullptr;
  dim3 block;
  if (n == 1) { kernel = k<1>; block = dim3(16, 16); }
  else if (n == 2) { kernel = &k<2>; block.x = 64; }
  if (kernel) LAUNCH(kernel, 1, block, 1);
}
}
namespace correlated { KERNEL
void go(int n) {
  int threads = n < 4 ? 64 : 128, s = n < 4 ? 1 : 32;
  LAUNCH(k<0>, 256 / threads, threads, s);
}
}
namespace chosen_argument { KERNEL
void go(int n) { LAUNCH(k<0>, 1, 32, n % 2 ? 33 : 32); }
}
namespace table { KERNEL
struct Row { Kernel kernel; int threads; };
static const Row rows[] = {{k<1>, 32}, {k<2>, 64}};
void go(int n) { LAUNCH(rows[n % 2].kernel, 1, rows[n % 2].threads, 1); }
}
namespace loops { KERNEL
void go(int n) {
  int sizes[] = {32, 64, 128};
  for (int i = 0; i < sizeof(sizes) / sizeof(int); i++) LAUNCH(k<0>, 1, sizes[i], 1);
  for (int s = 1; s <= 4; s *= 2) LAUNCH(k<1>, 1, 32, s);
  for (int size : sizes) LAUNCH(k<2>, 1, size, 1);
  for (int s : {3, 5}) LAUNCH(k<3>, 1, 32, s);
}
}
namespace containers { KERNEL
void go(int n) {
  std::vector<int> sizes = {32, 64};
  std::array<int, 2> more{96, 128};
  for (auto size : sizes) LAUNCH(k<0>, 1, size, 1);
  LAUNCH(k<1>, 1, more[n % 2], 1);
}
}
namespace objects { KERNEL
struct Base { int threads = 64; };
struct Plan : Base {
  int s;
  explicit Plan(int s) : s(s) {}
  dim3 block() const { return {unsigned(threads), 2}; }
  void operator()() { LAUNCH(k<0>, 1, block(), s); }
};
void go(int n) { Plan plan(4); plan(); plan.threads = 32; plan(); }
}
namespace traits { KERNEL
template <int N> struct Traits { static constexpr int threads = 32 * N; enum { step = N + 1 }; };
template <class T> struct Runner { static void run() { LAUNCH(k<T::threads>, 1, T::threads, T::step); } };
void go(int n) { Runner<Traits<1>>::run(); Runner<Traits<4>>::run(); }
}
namespace outputs { KERNEL
static void plan(int size, int &blocks, int *threads) { *threads = std::min(size, 256); blocks = (size + *threads - 1) / *threads; }
static std::pair<int, int> both(int size) { return {size / 64, 64}; }
void go(int n) {
  int blocks, threads;
  plan(1000, blocks, &threads);
  LAUNCH(k<0>, blocks, threads, 1);
  auto [grid, block] = both(640);
  LAUNCH(k<1>, grid, block, 1);
}
}
namespace globals { KERNEL
int threads = 96;
static int s;
void go(int n) { s = 6; LAUNCH(k<0>, 1, threads, s); }
}
namespace throwing { KERNEL
void go(int n) {
  int threads = 32;
  try {
    if (n == 9) throw std::runtime_error("no");
    threads = 64;
    LAUNCH(k<0>, 1, threads, 1);
  } catch (const std::exception &) { exit(1); }
}
}
namespace jumping { KERNEL
void go(int n) {
  if (n == 1) goto other;
  LAUNCH(k<0>, 1, 32, 1);
  return;
other:
  LAUNCH(k<0>, 1, 64, 1);
}
}
namespace handed_on { KERNEL
static void timed(std::function<void()> work) { work(); }
template <class K> void start(K kernel, dim3 block, int s) { LAUNCH(kernel, 2, block, s); }
void go(int n) {
  int threads = 128;
  timed([=] { LAUNCH(k<0>, 1, threads, 1); });
  start(k<1>, {8, 4, 2}, 9);
}
}
namespace overriding { KERNEL
struct Base { virtual void run() { LAUNCH(k<0>, 1, 32, 1); } };
struct Derived : Base { void run() override { LAUNCH(k<0>, 1, 64, 1); } };
void go(int n) { Base a; Derived b; (n ? &a : &b)->run(); }
}
namespace wrapping { KERNEL
void go(int n) {
  unsigned char small = 288;
  unsigned threads = 0;
  threads -= 1;
  LAUNCH(k<0>, int(2.9f * 2), small, -7 / 2 + -7 % 2);
  LAUNCH(k<1>, 1, threads >> 26, 1);
}
}
namespace runtime_api { KERNEL
void go(int n) {
  float *p = nullptr;
  int s = 8;
  void *arguments[] = {&p, &s};
  cudaLaunchKernel((void *)k<0>, dim3(3), dim3(64), arguments, 0, 0);
  cudaLaunchConfig_t config = {};
  config.gridDim = 5;
  config.blockDim = dim3(32, 2);
  cudaLaunchKernelEx(&config, k<1>, p, 2);
}
}
