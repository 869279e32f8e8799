// Functions of integers, and `min`, `max` and `abs`.

#define VYRE_ORDER(R, A, B) VYRE(min) R min(A, B); VYRE(max) R max(A, B);
#define VYRE_ORDERS(A, B) \
  VYRE_ORDER(A, A, A) VYRE_ORDER(B, B, B) VYRE_ORDER(B, A, B) VYRE_ORDER(B, B, A)
VYRE_ORDERS(int, unsigned) VYRE_ORDERS(long, unsigned long)
VYRE_ORDERS(long long, unsigned long long) VYRE_ORDERS(float, double)
VYRE(min) unsigned umin(unsigned, unsigned); VYRE(max) unsigned umax(unsigned, unsigned);
VYRE(min) long long llmin(long long, long long); VYRE(max) long long llmax(long long, long long);
VYRE(min) unsigned long long ullmin(unsigned long long, unsigned long long);
VYRE(max) unsigned long long ullmax(unsigned long long, unsigned long long);
VYRE(abs) int abs(int); VYRE(abs) long abs(long); VYRE(abs) long long abs(long long);
VYRE(abs) long labs(long); VYRE(abs) long long llabs(long long);
namespace std { using ::abs; }

VYRE(popcount) int __popc(unsigned); VYRE(popcount) int __popcll(unsigned long long);
VYRE(clz) int __clz(int); VYRE(clz) int __clzll(long long);
VYRE(ctz) int __vyre_ctz(int); VYRE(ctz) int __vyre_ctzll(long long);
VYRE_INTRINSIC int __ffs(int x) { return x ? __vyre_ctz(x) + 1 : 0; }
VYRE_INTRINSIC int __ffsll(long long x) { return x ? __vyre_ctzll(x) + 1 : 0; }
VYRE(reverse_bits) unsigned __brev(unsigned);
VYRE(reverse_bits) unsigned long long __brevll(unsigned long long);
VYRE(mul_high) int __mulhi(int, int); VYRE(mul_high) unsigned __umulhi(unsigned, unsigned);
VYRE(mul_high) long long __mul64hi(long long, long long);
VYRE(mul_high) unsigned long long __umul64hi(unsigned long long, unsigned long long);
VYRE_INTRINSIC int __mul24(int a, int b) { return (unsigned)(a << 8 >> 8) * (b << 8 >> 8); }
VYRE_INTRINSIC unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
VYRE_INTRINSIC int __hadd(int a, int b) { return (a & b) + ((a ^ b) >> 1); }
#define VYRE_DISTANCE(name, T) \
  VYRE_INTRINSIC unsigned name(T a, T b, unsigned c) { return c + max(a, b) - min(a, b); }
VYRE_DISTANCE(__sad, int) VYRE_DISTANCE(__usad, unsigned)

VYRE_FN uint64_t __vyre_joined(unsigned low, unsigned high) { return (uint64_t)high << 32 | low; }
VYRE_INTRINSIC unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) {
  return __vyre_joined(low, high) << (n & 31) >> 32;
}
VYRE_INTRINSIC unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) {
  return __vyre_joined(low, high) >> (n & 31);
}
VYRE_INTRINSIC unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned n) {
  return __vyre_joined(low, high) << min(n, 32u) >> 32;
}
VYRE_INTRINSIC unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned n) {
  return __vyre_joined(low, high) >> min(n, 32u);
}
VYRE_INTRINSIC unsigned __byte_perm(unsigned low, unsigned high, unsigned s) {
  auto byte = [&](int i) -> unsigned {
    return (__vyre_joined(low, high) >> (s >> 4 * i & 7) * 8 & 255) << 8 * i;
  };
  return byte(0) | byte(1) | byte(2) | byte(3);
}

// Dot products of the bytes or halves of a word.
#define VYRE_DOT_PAIR(name, T, Byte, Half, Bytes, Halves, first) \
  VYRE_INTRINSIC T name(T a, T b, T c) { \
    unsigned low = (T)(Half)a * (Byte)(b >> first); \
    return low + (T)(Half)(a >> 16) * (Byte)(b >> (first + 8)) + c; \
  } \
  VYRE_FN T name(Halves a, Bytes b, T c) { return name((T)__vyre_word(a), (T)__vyre_word(b), c); }
#define VYRE_DOTS(T, Byte, Half, Bytes, Halves) \
  VYRE(bitcast) unsigned __vyre_word(Bytes); VYRE(bitcast) unsigned __vyre_word(Halves); \
  VYRE_INTRINSIC T __dp4a(T a, T b, T c) { \
    auto product = [&](int i) { return (T)(Byte)(a >> i) * (Byte)(b >> i); }; \
    return (unsigned)c + product(0) + product(8) + product(16) + product(24); \
  } \
  VYRE_FN T __dp4a(Bytes a, Bytes b, T c) { return __dp4a((T)__vyre_word(a), (T)__vyre_word(b), c); } \
  VYRE_DOT_PAIR(__dp2a_lo, T, Byte, Half, Bytes, Halves, 0) \
  VYRE_DOT_PAIR(__dp2a_hi, T, Byte, Half, Bytes, Halves, 16)
VYRE_DOTS(int, int8_t, int16_t, char4, short2) VYRE_DOTS(unsigned, uint8_t, uint16_t, uchar4, ushort2)
