// <type_traits>, which nvcc always includes.

namespace std {
using nullptr_t = decltype(nullptr);
template <class T, T V> struct integral_constant {
  using value_type = T;
  using type = integral_constant;
  static constexpr T value = V;
  VYRE_FN constexpr operator T() const { return V; }
  VYRE_FN constexpr T operator()() const { return V; }
};
template <bool V> using bool_constant = integral_constant<bool, V>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class...> using void_t = void;
template <class T> VYRE_FN __add_rvalue_reference(T) declval();
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool V, class T = void> using enable_if_t = typename enable_if<V, T>::type;
template <bool, class A, class B> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool V, class A, class B> using conditional_t = typename conditional<V, A, B>::type;

#define VYRE_TYPE(name, made) \
  template <class T> struct name { using type = made; }; \
  template <class T> using name##_t = typename name<T>::type;
#define VYRE_CLANG_TYPE(name) VYRE_TYPE(name, __##name(T))
VYRE_CLANG_TYPE(remove_const) VYRE_CLANG_TYPE(remove_volatile) VYRE_CLANG_TYPE(remove_cv)
VYRE_CLANG_TYPE(remove_cvref) VYRE_CLANG_TYPE(remove_pointer) VYRE_CLANG_TYPE(remove_extent)
VYRE_CLANG_TYPE(remove_all_extents) VYRE_CLANG_TYPE(decay) VYRE_CLANG_TYPE(underlying_type)
VYRE_CLANG_TYPE(make_signed) VYRE_CLANG_TYPE(make_unsigned) VYRE_CLANG_TYPE(add_pointer)
VYRE_CLANG_TYPE(add_lvalue_reference) VYRE_CLANG_TYPE(add_rvalue_reference)
VYRE_TYPE(remove_reference, __remove_reference_t(T)) VYRE_TYPE(type_identity, T)
VYRE_TYPE(add_const, const T) VYRE_TYPE(add_volatile, volatile T)
template <class T, class... More> struct common_type { using type = __decay(T); };
template <class... T> using common_type_t = typename common_type<T...>::type;
template <class A, class B, class... More> struct common_type<A, B, More...> {
  using type = common_type_t<decltype(true ? declval<A>() : declval<B>()), More...>;
};
template <class F, class... A> using invoke_result_t = decltype(declval<F>()(declval<A>()...));

// CUDA's 16-bit floats are classes.
template <class T> constexpr bool __vyre_is_half =
    __is_same(__remove_cv(T), __fp16) || __is_same(__remove_cv(T), __bf16);
#define VYRE_TRAIT(name, test) \
  template <class T> struct name : bool_constant<test> {}; \
  template <class T> constexpr bool name##_v = name<T>::value;
#define VYRE_CLANG_TRAIT(name) VYRE_TRAIT(name, __##name(T))
#define VYRE_NUMBER_TRAIT(name) VYRE_TRAIT(name, __##name(T) && !__vyre_is_half<T>)
VYRE_NUMBER_TRAIT(is_floating_point) VYRE_NUMBER_TRAIT(is_arithmetic) VYRE_NUMBER_TRAIT(is_signed)
VYRE_NUMBER_TRAIT(is_scalar) VYRE_NUMBER_TRAIT(is_fundamental)
VYRE_TRAIT(is_class, __is_class(T) || __vyre_is_half<T>) VYRE_TRAIT(negation, !T::value)
VYRE_CLANG_TRAIT(is_integral) VYRE_CLANG_TRAIT(is_unsigned) VYRE_CLANG_TRAIT(is_void)
VYRE_CLANG_TRAIT(is_pointer) VYRE_CLANG_TRAIT(is_array) VYRE_CLANG_TRAIT(is_enum)
VYRE_CLANG_TRAIT(is_union) VYRE_CLANG_TRAIT(is_function) VYRE_CLANG_TRAIT(is_const)
VYRE_CLANG_TRAIT(is_volatile) VYRE_CLANG_TRAIT(is_reference) VYRE_CLANG_TRAIT(is_lvalue_reference)
VYRE_CLANG_TRAIT(is_rvalue_reference) VYRE_CLANG_TRAIT(is_empty) VYRE_CLANG_TRAIT(is_trivial)
VYRE_CLANG_TRAIT(is_trivially_copyable) VYRE_CLANG_TRAIT(is_standard_layout) VYRE_CLANG_TRAIT(is_pod)
VYRE_TRAIT(is_null_pointer, __is_same(__remove_cv(T), nullptr_t))
template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};
template <class T> constexpr size_t alignment_of_v = alignof(T);
template <class T, unsigned N = 0> struct extent : integral_constant<size_t, __array_extent(T, N)> {};
template <class T, unsigned N = 0> constexpr size_t extent_v = __array_extent(T, N);

#define VYRE_RELATION(name) \
  template <class A, class B> struct name : bool_constant<__##name(A, B)> {}; \
  template <class A, class B> constexpr bool name##_v = __##name(A, B);
VYRE_RELATION(is_same) VYRE_RELATION(is_base_of) VYRE_RELATION(is_convertible) VYRE_RELATION(is_assignable)
#define VYRE_OF_MANY(name, test) \
  template <class... T> struct name : bool_constant<test> {}; \
  template <class... T> constexpr bool name##_v = test;
VYRE_OF_MANY(conjunction, (T::value && ...)) VYRE_OF_MANY(disjunction, (T::value || ...))
VYRE_TRAIT(is_default_constructible, __is_constructible(T)) VYRE_CLANG_TRAIT(is_trivially_destructible)
VYRE_TRAIT(is_copy_constructible, __is_constructible(T, __add_lvalue_reference(const T)))
VYRE_OF_MANY(is_constructible, __is_constructible(T...))
}
