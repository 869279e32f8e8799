// Compiled by g++ and imported by us, with equal results expected.
// A case has the thread `t`, small `a` and `b` of either sign, `in`, and its own row `o` of output.
#include <array>
#include <tuple>
#define CASE(name) \
  __device__ void name##_body(const int *in, int *o, int t, int a, int b); \
  extern "C" __global__ void name(const int *in, int *out) { \
    name##_body(in, out + threadIdx.x * 16, threadIdx.x, in[threadIdx.x], in[threadIdx.x + 16]); \
  } \
  __device__ void name##_body(const int *in, int *o, int t, int a, int b)

#define REPEAT(i, n) for (int i = 0; i < (n); ++i)
#define UNTIL(c) for (; !(c);)
#define TWICE(x) do { x; x; } while (0)
enum Colour { red = 3, green };
enum class Wide : long long { far = 1ll << 40 };
constexpr int log2of(int n) { return n < 2 ? 0 : 1 + log2of(n / 2); }
__device__ const int table[2][3] = {{1, 2, 3}, {5}};
struct Pair { int first, second; };
struct Nested { Pair pair; short small[3]; bool flag; long long big; };
struct Base { int base; __device__ Base(int b = 9) : base(b) {} };
struct Counter : Base {
  int count = 4, history[2];
  __device__ Counter(int b) : Base(b), history{1, 2} { count += b; }
  __device__ Counter() : Counter(1) { count *= 2; }
  __device__ int bump(int by = 7) { return count += by + base + history[1]; }
  __device__ operator int() const { return count; }
  static constexpr int limit = 11;
};
struct Holder { Base inner; int other = 3; };
struct View {
  int *data; int pitch;
  __device__ int &operator()(int r, int c) const { return data[r * pitch + c]; }
};
struct Alias { int &to; };
union Bits { float real; unsigned whole; unsigned char bytes[4]; };
struct Anonymous { int before; union { struct { short low, high; }; int both; }; };
template <class T, int N> struct Array {
  T items[N];
  __device__ T &operator[](int i) { return items[i]; }
  __device__ T sum() const { T s = T(); for (const T &each : items) s += each; return s; }
};
template <class T> struct Derived : Array<T, 2> { T extra; };
__device__ Pair operator+(const Pair &a, Pair b) { return {a.first + b.first, a.second + b.second}; }
template <class T> __device__ void exchange(T &a, T &b) { T kept = a; a = b; b = kept; }
template <class F> __device__ int twice(F f, int x) { return f(f(x)); }
template <int N> __device__ int power(int x) { if constexpr (N == 0) return 1; else return x * power<N - 1>(x); }
template <class... T> __device__ int count(T... items) { return sizeof...(items); }
__device__ int find(const int *items, int n, int wanted) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < 2; j++) { if (items[i] % 5 + j == wanted) return i * 2 + j; }
  return -1;
}
__device__ int corner(int grid[][2], int row) { grid++; return grid[row][1]; }
__device__ int *pick(int *p, bool far) { if (far) return p + 5; return p + 1; }
__device__ int sign(int x) { switch (x % 3) { case 0: return 10; case 1: break; default: return 30; } return 20; }
struct Zeroed { int n; Zeroed() = default; __device__ Zeroed(int n) : n(n) {} };
__device__ const int &larger(const int &a, const int &b) { if (a < b) return b; return a; }

CASE(arithmetic) {
  o[0] = a / 3;
  o[1] = a % 3;
  o[2] = a >> 1;
  o[3] = (unsigned)a >> 1;
  o[4] = -a ^ ~b;
  o[5] = a < t;
  o[6] = a < threadIdx.x;
  o[7] = !a + !!b;
  o[8] = (long long)a * 4000000000 >> 20;
  o[9] = -7 / 2 + -7 % 2 * 10 + (-7 >> 1) * 100;
  o[10] = 1u - 2 > 0;
  o[11] = 'a' + sizeof(Nested);
}

CASE(narrow_types) {
  char c = a * 30;
  unsigned char u = b * 40;
  short s = a * 5000;
  c += 100;
  u >>= 1;
  s /= b | 1;
  u--;
  bool f = a;
  f += 1;
  o[0] = c;
  o[1] = u;
  o[2] = s;
  o[3] = f;
  o[4] = (unsigned short)c;
  o[5] = (bool)(char)(t * 64);
}

CASE(compound) {
  int x = a;
  x *= 1.5;
  o[0] = x;
  x /= 2u;
  o[1] = x;
  x <<= 2ll;
  o[2] = x;
  float f = b;
  f /= 0.3;
  o[3] = f * 99;
  o[4] = o[5] = x++;
  o[6] = --x;
  (x += 2) *= 3;
  o[7] = x;
  o[8] = (x++, 5);
  o[9] = x;
  unsigned char q = 200;
  q /= -1;
  o[10] = q;
}

CASE(constants) {
  constexpr int k = log2of(64);
  o[0] = k + log2of(9);
  o[1] = green;
  o[2] = (long long)Wide::far >> 38;
  o[3] = table[t % 2][t % 3];
  o[4] = Counter::limit;
  o[5] = power<3>(a);
  o[6] = count(1, 2.0, 'c');
  static const int steps[] = {4, 8};
  o[7] = steps[t & 1];
  o[8] = int();
  o[9] = 2.9f * 3;
}

CASE(short_circuit) {
  int n = 0;
  o[0] = a > 0 && n++ == 0;
  o[1] = b > 0 || (n += 10);
  o[2] = n;
  o[3] = t < 4 && in[t * 16] > 0;
  o[4] = t >= 4 ? n-- : in[t * 16];
  o[5] = n;
  a > 0 ? (void)o[6]++ : (void)o[7]++;
}

CASE(for_headers) {
  int i = 0, n = 0;
  for (i = a;;) { if (i++ > 5) break; n++; }
  o[0] = n;
  for (; i < 12;) i += 2;
  o[1] = i;
  for (;; i++) if (i % 7 == 0) break;
  o[2] = i;
  for (n = 0; n < t;) n += 3;
  o[3] = n;
  UNTIL(n > 20) n += 4;
  o[4] = n;
  for (; n > 0; n -= 5);
  o[5] = n;
  for (int j = 0, k = 9; j < k; j++, k--) o[6] += j * k;
  for (int m = t; int left = m % 4; m++) o[7] += left;
}

CASE(counted_loops) {
  int i;
  for (i = a; i < b; i += 3) o[0] += i;
  o[1] = i;
  for (int j = t; j < 40; j += blockDim.x) o[2] += j;
  for (int j = a; j < blockDim.x; j++) o[3]++;
  for (int j = 0; j <= t; j++) o[4] += j;
  for (int j = 1; t > j; j = j + 2) o[5]++;
  for (int j = a; j < (size_t)5; j++) o[6]++;
  for (int j = t; j < 16u; j += b < 0 ? -1 : 1) o[7]++;
  for (int j = 0, n = 9; j < n; j++) n -= j & 1, o[8]++;
  for (int j = 0; j < 9; j++) j += j & 1, o[9]++;
  for (int j = 0; j < t; j++) {}
  for (i = 0; i < t; i += 2) {}
  o[10] = i;
  for (unsigned char j = 250; j != 3; j++) o[11]++;
  for (int j = 64; j > t; j >>= 1) o[12]++;
}

CASE(jumps) {
  REPEAT(i, 6) { if (i == t % 4) continue; REPEAT(j, 4) { if (j > i) break; o[0] += j; } if (i > b)
    break; o[1]++; }
  int n = a;
  do { if (n & 1) continue; o[2] += n; if (n == 4) break; } while (++n < 7);
  o[3] = n;
  while (n-- > 0) o[4]++;
  o[5] = n;
  TWICE(o[6]++);
  do { if (t & 1) break; o[7] = 1; } while (0);
  o[8] = find(in, 6, t % 7);
  REPEAT(i, 9) { if (i == t) return; o[9]++; }
  o[10] = 1;
}

CASE(if_headers) {
  if (int x = a & 1) o[0] = x; else o[0] = x - 4;
  if (int y = b; y > 0) o[1] = y;
  bool f;
  int z;
  if (z = a; z > 0) f = true; else f = false;
  o[2] = f + z;
  if (t > 3) f = false; else f = true;
  o[3] = f;
  if (z = 3; t > z) o[4] = 1;
}

CASE(switches) {
  REPEAT(i, 3) { switch ((t + i) % 6) { case 0: case 1: o[0]++; case 2: int v; v = 4; o[1] += v;
    break; default: o[2]++; if (a > 0) continue; case 4: if (b > 0) break; v = 2; o[3] += v; }
    o[4]++; }
  o[5] = sign(t);
}

CASE(pointers) {
  int *p = o + 2;
  *p++ = 1;
  p[1] = 2;
  p -= 2;
  *p = 3;
  int *end = o + 8 + t % 4;
  for (int *q = o + 6; q < end; ++q) *q = q - o;
  *pick(o, a > 0) += 50;
  const int *r = in;
  REPEAT(i, 3) { o[12] += *r; r += i + t; }
  int *s;
  if (b > 0) s = &o[13]; else s = &o[14];
  *s = 7;
  for (int *q = o + 3; q >= o; q--) *q += 100;
  15[o] = s == o + 13;
  int *none = nullptr;
  if (none) *none = 1;
}

CASE(widths) {
  ((int4 *)o)[1] = make_int4(a, b, t, 4);
  int2 v = ((const int2 *)in)[t];
  o[0] = v.x - v.y;
  ((short *)o)[3] = a;
  ((unsigned char *)o)[8 + t % 4] = 200;
  uchar4 c = *(const uchar4 *)&in[t];
  o[3] = c.x + c.w;
  reinterpret_cast<int2 &>(o[8]) = v;
  char *raw = (char *)o;
  *(int *)(raw + 4 * (10 + t % 2)) = 6;
  int r[4];
  *(int4 *)r = ((const int4 *)in)[t];
  o[12] = r[0] + r[3];
}

CASE(punning) {
  float f = a * 0.75f;
  o[0] = *(int *)&f;
  o[1] = (int &)f;
  o[2] = (int)f;
  Bits bits;
  bits.real = f;
  o[3] = bits.whole >> 20;
  o[4] = bits.bytes[3];
  Anonymous n;
  n.before = 1;
  n.low = a;
  n.high = b;
  o[5] = n.both;
  double d = b;
  int2 halves;
  memcpy(&halves, &d, 8);
  o[6] = halves.y;
  memcpy(o + 8, in + t, 12);
}

CASE(memsets) {
  int grid[20][3];
  memset(grid, 0, sizeof grid);
  grid[t % 20][1] = a;
  o[0] = grid[t % 20][1] + grid[19][2];
  struct { short s; float f; long long l; int *p; } all;
  memset(&all, 0, sizeof all);
  o[1] = all.s + all.f + all.l + (all.p == nullptr);
  memset(&all.l, -1, 8);
  memset(&all.f, 0x41, 4);
  memset(&all.s, a, 2);
  o[2] = all.l >> 40, o[3] = all.f * 1000, o[4] = all.s;
  memset(o + 5, b, 12);
}

CASE(local_arrays) {
  int r[4] = {a, b};
  REPEAT(i, 4) r[i] += i;
  o[0] = r[t % 4];
  int g[3][2] = {1, 2, 3, 4, a};
  o[1] = corner(g, t & 1) + g[2][0];
  REPEAT(i, 2) { int z[40] = {}; z[t] += i + 1; o[2] += z[t] + z[39]; }
  int s[2] = {5, 6};
  exchange(s[0], s[1]);
  o[3] = s[0];
  for (int &e : r) e *= 2;
  for (int e : r) o[4] += e;
  int *w = a > 0 ? &s[0] : &s[1];
  *w = 9;
  o[5] = s[0] * 10 + s[1];
}

CASE(structs) {
  Pair p = {a, b}, q = p;
  q.first++;
  p = p + q + Pair{1, 2};
  o[0] = p.first;
  o[1] = p.second;
  Nested n = {1, 2, {3, 4}, true};
  n.small[t % 3] += a;
  Nested m = n;
  o[2] = m.small[0] + m.flag + m.big + m.pair.second;
  ((Pair *)o)[2] = a > 0 ? p : q;
  Pair *at = (Pair *)o + 3;
  at->second = 8;
  Pair z = Pair();
  o[8] = z.first;
  REPEAT(i, 3) if (i != t) exchange(p, q);
  o[9] = p.first;
}

CASE(classes) {
  Counter c(a), d;
  o[0] = c.bump();
  o[1] = c.bump(b);
  o[2] = d;
  Counter e = c;
  e.bump();
  o[3] = e - c;
  Base &base = c;
  base.base = 2;
  o[4] = c.bump();
  Holder h;
  o[5] = h.inner.base + h.other;
  Base many[2];
  o[6] = many[t & 1].base;
  View v{o + 8, 2};
  v(1, t & 1) = 5;
  Array<int, 3> r = {{1, 2, 3}};
  r[t % 3] = a;
  o[12] = r.sum();
  int x = 1;
  Alias alias{x};
  alias.to += t;
  o[13] = x;
  Derived<int> k;
  k[0] = a;
  k[1] = b;
  k.extra = 1;
  Derived<int> l = k;
  o[14] = l.sum() + l.extra;
}

CASE(references) {
  int x = a;
  int &r = x;
  r += 2;
  o[0] = x;
  const int &c = x;
  x++;
  o[1] = c;
  const int &copy = x + 1;
  x = 0;
  o[2] = copy;
  int &slot = o[3 + t % 2];
  t = 0;
  slot = 4;
  exchange(o[0], x);
  o[5] = x;
  o[6] = min(a, b) + max(a, 2);
}

CASE(lambdas) {
  int total = a;
  auto add = [&](int x) { if (x < 0) return total; return total += x; };
  add(b);
  o[0] = twice(add, 3);
  auto frozen = [=](int x) { return x + total; };
  total = 100;
  o[1] = frozen(1);
  o[2] = twice([](auto x) { return x * x; }, t);
}

CASE(either_target) {
  int first[4] = {1, 2, 3, 4}, second[4] = {};
  int *from = first, *to = second;
  REPEAT(i, t % 4) { REPEAT(j, 4) to[j] = from[(j + 1) % 4] + a; exchange(from, to); }
  o[0] = from[1];
  o[1] = from == first;
  const int *source = a > 0 ? in + t : b > 0 ? first + 2 : o;
  o[2] = *source;
  int *found = nullptr;
  REPEAT(i, 4) if (in[t + i] > 5) found = o + 4 + i;
  if (found) *found = 1;
  o[3] = found != nullptr;
  o[8] = larger(a, b);
  Zeroed z{};
  if (a > 0) z.n = 5;
  o[9] = z.n;
}

union Second { short first; int second = 90000; };
union First { int first = 90000; short second; };

CASE(corners) {
  Second s = {};
  First f;
  o[0] = s.second + f.first;
  o[1] = __builtin_expect(a, o[2]++);
  o[3] = __builtin_popcount((o[4]++, 7));
  for (int i = 2147483640; i <= 2147483647; i++) {
    o[5]++;
    if (i == 2147483642) return;
  }
}

__device__ int after_writes(const int &r, int &x, int &y) { x += 100; y += 200; return r; }
template <class T> __device__ const T &pick(bool c, const T &x, const T &y) { return c ? x : y; }
template <class T> __device__ T &pick_one(bool c, T &x, T &y) { return c ? x : y; }
struct Tally { int n, rest[2]; __device__ int bump() { return ++n; } };

CASE(chosen_scalars) {
  int x = a, y = b;
  const int fixed = t;
  o[0] = after_writes(a > 0 ? x : y, x, y);
  const int &returned = pick(b > 0, x, y), &most = std::max(x, y);
  const int &local = x > y ? x : fixed, &nested = a > 3 ? o[1] : b > 0 ? x : o[2];
  const int &copied = a > 0 ? x : 1, &settled = true ? x : 1, &converted = a > 0 ? x : (short)y;
  x = 7, y = 8, o[1] = 9, o[2] = 10;
  o[3] = returned, o[4] = most, o[5] = local, o[6] = nested;
  o[7] = copied, o[8] = settled, o[9] = converted;
  (a > 0 ? x : y) = 20;
  pick_one(b > 0, x, o[10])++;
  REPEAT(i, 3) *&(in[t + i] > 0 ? x : y) += i;
  o[11] = x, o[12] = y;
  o[13] = after_writes(a > 0 ? pick(b > 0, in[t] + 1, x) : y, x, y);
  o[14] = pick(a > 0, pick(b > 0, in[t + 1], 3), y);
}

CASE(chosen_structs) {
  Tally u = {a, {1, 2}}, v = {b, {3, 4}};
  const Tally &whole = a > 0 ? u : v;
  const int &member = (b > 0 ? u : v).n, *rest = (a > b ? u : v).rest;
  Tally copy = a > 0 ? u : v;
  o[0] = (t & 1 ? u : v).bump();
  (t & 2 ? u : v).rest[1] = 9;
  (t & 4 ? u : Tally{}).bump();
  o[1] = whole.n, o[2] = member, o[3] = rest[1], o[4] = copy.n, o[5] = u.n, o[6] = v.n;
  int *p = o + 8, *q = o + 12;
  int *const &either = a > 0 ? p : q;
  p++, q++;
  *either = 1;
  int2 w = {a, b};
  (t & 1 ? w.x : w.y) = 50;
  o[7] = w.x - w.y;
}

__device__ int next_of(const int p[]) { const int *const &r = p; p++; return *r; }

CASE(bound_or_copied) {
  int x = a;
  int &braced{x};
  const int &seen = {x}, &cast = (int)x, &named = static_cast<const int &>(x);
  Counter counter(1);
  Base &base{counter};
  braced += 5;
  base.base = b;
  o[0] = x, o[1] = seen, o[2] = cast, o[3] = named, o[4] = counter.base;
  o[5] = after_writes({x}, x, x);
  o[6] = next_of(in + t);
}

struct Captor {
  int v;
  __device__ int unevaluated(int x) { return [&] { return (int)sizeof(v) + x; }(); }
  __device__ int frozen(const int *p) {
    auto f = [=] { return (int)sizeof(v) + *p; };
    p++;
    return f();
  }
  __device__ int other(Captor *c) {
    auto f = [=] { return [&] { return v + 2 * c->v; }(); };
    c = this;
    return f();
  }
};

CASE(captured_this) {
  Captor c{a}, d{b};
  o[0] = c.unevaluated(b), o[1] = c.frozen(in + t), o[2] = c.other(&d);
  o[3] = [&] { struct Local { int v; __device__ int get() { return v; } }; return Local{a}.get(); }();
}

// Each counter wraps, and its loop still ends.
CASE(wrapping_counters) {
  unsigned step = 0x65000000u + t, last = 0xF0000000u + b;
  for (unsigned i = a; i < last; i += step) o[0] += i >> 20;
  for (unsigned i = t; i < 0xF0000000u; i += 0x70000001u) o[1]++;
  for (unsigned i = t, back = -1 - (a & 1); i < 16; i += back) o[2] += i;
  for (int i = t; i < 0x70000000 + a; i += step) o[3] += i >> 20;
  for (int i = t; i <= 0x70000000 + a; i = i + step) o[4]++;
  for (int i = t; i < 0x70000000ll + a; i += step) o[5] += i >> 20;
  for (int i = t; i < (1ull << 32) + a; i += step) o[6] += i >> 20;
  for (int i = t; i < ~0ull - 0x20000000 + a; i += step) o[7] += i >> 20;
  for (int i = t; i < -(1ll << 40) + a; i += step) o[8]++;
  for (int i = t, back = -1 - (a & 1); i < 16u; i += back) o[9] += i;
  for (size_t i = t; i < 0xF000000000000000; i += (size_t)step << 32) o[10]++;
  for (int i = a; i < 99; i += b | 1) { o[11]++; if (i < -20) return; }
}

struct Entry { char tag; float scale; int all_bits; double wide; bool on; };
struct Stock { int count = 7; short rest[2] = {}; };
constexpr Pair pair_of(int n) { return {n, n * n}; }
struct Squares { int of[8]; };
constexpr Squares squares() { Squares s{}; for (int i = 0; i < 8; i++) s.of[i] = i * i; return s; }
__constant__ Entry entries[3] = {{'a', -1.5f, -1, 1e10, true}, {}, {-2, 2, 3}};
__device__ short ragged[3][3] = {{1}, {-2, 3}, 4, 5};
__device__ int sparse[100000] = {log2of(64), green}, unset[4], scalar = 2.9;
__device__ Stock stocks[20];
__device__ Pair pairs[] = {pair_of(3), pair_of(-4)};
__device__ Bits one = {1.0f};
__constant__ char words[2][5] = {"a\n\377", "\"\0z"}, digits[] = {"0123"};
__constant__ unsigned long long masks[2] = {~0ull, 1ull << 63};
__device__ bool flags[4] = {true, false, 2};
__device__ const Squares squared = squares();

CASE(initial_values) {
  static int own[] = {9, 8, 7};
  const Entry &e = entries[t % 3];
  char text[6] = "hi!";
  o[0] = e.tag, o[1] = e.scale * 2, o[2] = e.all_bits, o[3] = e.wide / 1000 + e.on;
  o[4] = ragged[t % 3][t / 3 % 3], o[5] = sparse[t % 3 * (t > 8 ? 40000 : 1)] + unset[t % 4] + scalar;
  o[6] = stocks[t + 4].count + stocks[t].rest[1], o[7] = pairs[t % 2].second;
  o[8] = one.whole + one.bytes[t % 4], o[9] = words[t % 2][t % 5] + 1000 * digits[t % 5];
  o[10] = masks[t % 2] >> 40, o[11] = flags[t % 4], o[12] = own[t % 3], o[13] = text[t % 6];
  o[14] = squared.of[t % 8];
}

CASE(subscripts) {
  int m[4][6];
  int2 pairs[3][2];
  for (int k = 0; k < 24; k++) ((int *)m)[k] = in[k] + k;
  for (int k = 0; k < 12; k++) ((int *)pairs)[k] = in[k + 9] - k;
  unsigned u = threadIdx.x % 4, bytes = u * 4;
  size_t wide = u;
  const int(*rows)[8] = (const int(*)[8])m;
  o[0] = m[u][u], o[1] = (&m[1 + u % 3][u])[-1], o[2] = (m[3] - u)[-7], o[3] = rows[u % 3][u + 4];
  o[4] = *(int *)((char *)m[1 + u % 3] + bytes - 8), o[5] = m[wide][wide + 1];
  o[6] = (m + 3)[-(int)u][t % 6], o[7] = pairs[t % 3][t % 2].y, o[8] = (&pairs[1][u % 2].x)[-1];
  o[9] = (m[2] + (wide - 2))[1], o[10] = (&m[0][0] + 23 - t)[0], o[11] = ragged[1][t % 3];
  for (int *p = m[3] + u; p >= m[1]; p -= 5) o[12] = o[12] * 3 + *p;
}

typedef int (*Step)(int);
__device__ int doubled(int x) { return 2 * x; }
__device__ int negated(int x) { return -x; }
__device__ constexpr Step step_for(int kind) {
  switch (kind) { case 0: return doubled; case 1: return &negated; default: return nullptr; }
}
template <Step F, int (&G)(int)> __device__ int both(int x) { return F(G(x) + 1); }
template <auto F> __device__ int called(int x) { return (*F)(x); }
__device__ int passed(int f(int), int x) { return f ? f(x) : 7; }
struct Steps { Step first; __device__ Step operator[](int) const { return first; } };

CASE(function_pointers) {
  constexpr Step fixed = step_for(1);
  Step chosen = a > 0 ? doubled : negated;
  Steps steps{negated};
  o[0] = fixed(a), o[1] = chosen(b), o[2] = both<doubled, negated>(a), o[3] = called<doubled>(b);
  o[4] = step_for(0)(a), o[5] = passed(step_for(t % 3), b), o[6] = steps.first(a) + steps[0](b);
  for (int i = 0; i < t % 4; i++) o[7] += chosen(i), chosen = chosen == doubled ? negated : doubled;
}

struct Inherits : Pair {};
__device__ Pair split(int i) { return {i / 4, i % 4}; }

CASE(structured_bindings) {
  auto [q, r] = split(t);
  int two[2] = {a, b};
  Pair pairs[2] = {{a, 1}, {b, 2}};
  auto [copy0, copy1] = two;
  auto &[own0, own1] = two;
  own0 += 5, copy1 += 7;
  const auto [data, pitch] = View{o, 3};
  auto [to] = Alias{o[9]};
  auto [first, second] = Inherits{{a, b}};
  auto &[x, y] = *(Pair *)(o + 10);
  o[0] = q, o[1] = r, o[2] = copy0, o[3] = copy1, o[4] = two[0], o[5] = own1, data[pitch * 2] = 1;
  to = first - second, x = 3, y = x + a;
  auto [one, other, third] = std::make_tuple(a, b, t);
  auto [front, back] = std::array<int, 2>{b, a};
  o[12] = one + 2 * other + 4 * third, o[13] = front - 2 * back, o[14] = (split)(t).first;
  for (int each : std::array<int, 3>{a, b, 1}) o[15] = o[15] * 2 + each;
  for (auto &[value, weight] : pairs) value *= weight;
  for (auto [value, weight] : pairs) o[7] += value + weight;
}

struct Options { int low = 3; Pair pair; int rest[2]; float scale = 2; };

CASE(designators) {
  Options some = {.pair = {.second = a}, .scale = 5}, all{.low = b, .pair = split(t), .rest = {1, a}};
  Bits bits = {.whole = 7};
  o[0] = some.low, o[1] = some.pair.first, o[2] = some.pair.second, o[3] = some.rest[1];
  o[4] = some.scale, o[5] = all.low, o[6] = all.pair.second, o[7] = all.rest[1], o[8] = all.scale;
  o[9] = bits.whole;
}

__device__ int total(std::initializer_list<int> items) { int s = 0; for (int each : items) s += each; return s; }

CASE(ranges) {
  for (int s : {4, 2, a, 1}) {
    if (s == b) continue;
    if (s < 0) break;
    o[0] = o[0] * 3 + s;
  }
  int two[2] = {a, b};
  for (float each : two) o[1] += each / 2 * 4;
  for (int *p : {o + 2, o + 3}) for (int k : {1, t}) *p += k;
  o[4] = total({a, b, 3}), o[5] = ({ int kept = a; kept += b; kept * 2; });
  const char *text = a > 0 ? "yes" : __func__;
  o[6] = text[t % 3] + "0123"[t % 4];
}

struct Scales { int by; __device__ int m(int *q, int i) { return [&, i] { return q[0] += i * by; }(); } };

CASE(captures) {
  int x = a, y = b;
  auto mixed = [&, x] { return y += x; };
  auto other = [=, &x](auto by) { return x += y * by; };
  auto made = [n = x + 1, &r = y] { return r += n; };
  auto nested = [&x, y] { return [&] { return x++ + y; }(); };
  x += 100, y += 1000;
  o[0] = mixed(), o[1] = other(2), o[2] = made(), o[3] = nested(), o[4] = x, o[5] = y;
  o[6] = Scales{3}.m(o + 7, a);
  auto next = [x](int by) mutable { return x += by; };
  auto copied = other;
  for (int i = 0; i < t % 4; i++) o[8] += next(i);
  o[9] = next(0) - x, o[10] = twice([y](int by) mutable { return y -= by; }, a), o[11] = copied(1);
}

struct Span { const int *from, *to; };

CASE(pointers_in_memory) {
  int own[2] = {a, b};
  int *rows[4] = {o, o + 4, own, nullptr};
  Span spans[2] = {{in, in + 2}, {in + 5, in + 8}};
  if (int *row = rows[t % 4]) row[1] += 5;
  rows[t % 2] += 2;
  *rows[0] = own[1], o[8] = spans[t % 2].from[1] + *spans[t % 2].to, o[9] = rows[1] - o;
  struct { int grid[2][3]; const int *data; int sizes[3], last; } info = {{{1, 2, 3}, {4, a, b}}, in, {7, 8, 9}, 6};
  const int *end = &info.sizes[1 + t % 3];
  info.sizes[t % 3] += info.grid[t % 2][t % 3];
  o[10] = end[-1] + info.data[t] + info.last, o[11] = info.sizes[(t + 1) % 3];
  const int *far[12];
  for (int i = 0; i < 12; i++) far[i] = i % 3 ? in + i : own;
  o[12] = *far[t % 12];
}

__device__ int countdown(int i) { int n = 0; again: n += i; if (--i > 0) goto again; return n; }

CASE(labels) {
  int tries = 0;
  if (a > 3) goto second;
  int late;
  if (a < -3) goto first;
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++) { if (i * j == b) goto third; o[0] += i + j; }
first: o[1] = 1;
second: third: late = t;
  o[2] = late + countdown(t % 4);
  for (int i = 0; i < 4; i++) {
    int k = 0;
  retry:
    if (k == b) continue;
    if (++tries > 7 + a) break;
    if (tries == t) goto next;
    if (++k < 3) goto retry;
    o[3] += k;
  next: o[4] += i;
  }
  switch (t % 3) { case 0: if (a > 0) goto done; o[5] = 1; break; case 1: goto done; }
  o[6] = ({ int s = 0; for (int i = 0;; i++) { if (i > t) break; s += i; } s; });
done:
  o[7] = tries;
}

template <class T> struct Rows { T *data; short pitch; __device__ T &at(int r) { return data[r * pitch]; } };
template <class T> struct Unused : Rows<T> { int spare; };
template <class T> struct Strided : Unused<T> { int step; };
struct Point {
  union { struct { int x, y; }; int both[2]; };
  __device__ Point(int x, int y) : x(x), y(y + 1) {}
  template <int N, bool B> __device__ int scaled() { return B ? x * N : y; }
  __device__ int sum() { return scaled<2, true>() + this->scaled<0, false>() + scaled<0, false>(); }
};

CASE(template_bases) {
  Strided<int> rows;
  rows.data = o, rows.pitch = 3, rows.step = 1;
  Strided<int> same = rows;
  same.at(same.step) = a;
  Point points[2] = {{a, 1}, {b, t}};
  Counter counters[3] = {Counter(a)};
  union { unsigned whole; float real; };
  if (a > 0) real = a; else whole = 3;
  o[4] = points[1].sum(), o[5] = whole;
  o[2] = counters[0].bump() + 100 * counters[2].bump();
  o[0] = points[0].both[0] + 3 * points[1].both[1], o[1] = ((Pair){a, b}).second;
}

struct Flags { unsigned low : 3, : 2; int middle : 7; unsigned high : 20, next : 9; int rest; };
__device__ const Flags preset = {9, -3, 1, 2, 3}, presets[2] = {{1, 2, 3, 4}, {5, -6}};
struct Small { unsigned char a : 4, b : 4; __device__ Small(int n) : a(n), b(n + 1) {} };

CASE(bit_fields) {
  Flags own = {(unsigned)a, b, 5}, *kept = (Flags *)(o + 12);
  own.middle += 60, own.next = t * 100, own.rest = 7;
  o[0] = own.low, o[1] = own.middle, o[2] = own.high, o[3] = own.next, o[4] = (own.low = 13);
  o[5] = ++own.low + larger(own.middle, 3), o[6] = (a > 0 ? own.low : own.next) - 9 < 0;
  kept->middle = a * 9, kept->low--, kept->next = own.next;
  Flags copy = *kept;
  auto [low, middle, high, next, rest] = copy;
  o[7] = low + middle, o[8] = preset.low + preset.middle, o[9] = presets[t % 2].middle;
  o[10] = Small(t).b, o[11] = (float)own.middle * 2;
}
