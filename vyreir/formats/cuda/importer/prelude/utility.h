// <utility>, <initializer_list> and <limits>, and the `min` and `max` of <algorithm>.

namespace std {
#define VYRE_STD VYRE_FN constexpr
template <class T> VYRE_STD remove_reference_t<T> &&move(T &&x) { return (remove_reference_t<T> &&)x; }
template <class T> VYRE_STD T &&forward(remove_reference_t<T> &x) { return (T &&)x; }
template <class T> VYRE_STD T &&forward(remove_reference_t<T> &&x) { return (T &&)x; }
template <class T> VYRE_STD const T &min(const T &a, const T &b) { return b < a ? b : a; }
template <class T> VYRE_STD const T &max(const T &a, const T &b) { return a < b ? b : a; }
template <class T> VYRE_STD const T &clamp(const T &x, const T &low, const T &high) {
  return x < low ? low : high < x ? high : x;
}
template <class To, class From> VYRE_STD To bit_cast(const From &from) { return *(const To *)&from; }
// The condition lets a user's own `swap` win, as it does over the library's.
template <class T> VYRE_STD enable_if_t<is_constructible_v<T, T>> swap(T &a, T &b) { T old = a; a = b; b = old; }
template <class T, class U = T> VYRE_STD T exchange(T &a, U b) { T old = a; a = b; return old; }
template <class T> VYRE_STD T *addressof(T &x) { return &x; }
template <size_t Bytes, size_t Align = 16> struct aligned_storage { struct __align__(Align) type { char __bytes[Bytes]; }; };
template <size_t Bytes, size_t Align = 16> using aligned_storage_t = typename aligned_storage<Bytes, Align>::type;

template <class T> struct initializer_list {
  const T *__first;
  size_t __count;
  VYRE_STD size_t size() const { return __count; }
  VYRE_STD const T *begin() const { return __first; }
  VYRE_STD const T *end() const { return __first + __count; }
};
#define VYRE_OF_LIST(name) \
  template <class T> VYRE_STD T name(initializer_list<T> list) { \
    T best = list.__first[0]; \
    for (size_t i = 1; i < list.__count; i++) best = name(best, list.__first[i]); \
    return best; \
  }
VYRE_OF_LIST(min) VYRE_OF_LIST(max)

template <class A, class B> struct pair {
  using first_type = A;
  using second_type = B;
  A first;
  B second;
  pair() = default;
  VYRE_STD pair(const A &a, const B &b) : first(a), second(b) {}
  template <class C, class D> VYRE_STD pair(const pair<C, D> &other) : first(other.first), second(other.second) {}
};
template <class A, class B> VYRE_STD pair<A, B> make_pair(A a, B b) { return pair<A, B>(a, b); }

template <class T, T... I> struct integer_sequence { VYRE_FN static constexpr size_t size() { return sizeof...(I); } };
template <class T, T N> using make_integer_sequence = __make_integer_seq<integer_sequence, T, N>;
template <size_t... I> using index_sequence = integer_sequence<size_t, I...>;
template <size_t N> using make_index_sequence = make_integer_sequence<size_t, N>;
template <class... T> using index_sequence_for = make_index_sequence<sizeof...(T)>;

enum float_round_style {
  round_indeterminate = -1, round_toward_zero, round_to_nearest, round_toward_infinity, round_toward_neg_infinity
};
enum float_denorm_style { denorm_indeterminate = -1, denorm_absent, denorm_present };
// Of other types, such as 16-bit floats, the values are unknown.
template <class T, class = void> struct numeric_limits {
  static constexpr bool is_integer = __is_integral(T), has_infinity = !is_integer;
  VYRE_UNKNOWN static T(min)(), (max)(), lowest(), infinity(), epsilon(), quiet_NaN();
};
#define VYRE_LIMITS(T, bits, least, low, high, infinite, step, nan) { \
    static constexpr bool is_specialized = true, is_signed = __is_signed(T); \
    static constexpr bool is_integer = __is_integral(T), has_infinity = !is_integer, has_quiet_NaN = !is_integer; \
    static constexpr int digits = bits, radix = 2; \
    static constexpr int max_exponent = is_integer ? 0 : 1 << (8 * sizeof(T) - bits - 1), min_exponent = is_integer ? 0 : 3 - max_exponent; \
    VYRE_FN static constexpr T denorm_min() { return least * step; } \
    VYRE_FN static constexpr T(min)() { return least; } \
    VYRE_FN static constexpr T lowest() { return low; } \
    VYRE_FN static constexpr T(max)() { return high; } \
    VYRE_FN static constexpr T infinity() { return infinite; } \
    VYRE_FN static constexpr T epsilon() { return step; } \
    VYRE_FN static constexpr T quiet_NaN() { return nan; } \
  };
template <class T> struct numeric_limits<T, enable_if_t<__is_integral(T) && !__is_same(T, bool)>>
VYRE_LIMITS(T, 8 * sizeof(T) - is_signed, lowest(), is_signed ? ~0ull << (digits & 63) : 0, ~0ull >> (64 - digits), 0, 0, 0)
template <> struct numeric_limits<float> VYRE_LIMITS(float, 24, FLT_MIN, -FLT_MAX, FLT_MAX, INFINITY, FLT_EPSILON, NAN)
template <> struct numeric_limits<double> VYRE_LIMITS(double, 53, DBL_MIN, -DBL_MAX, DBL_MAX, HUGE_VAL, DBL_EPSILON, NAN)
}
