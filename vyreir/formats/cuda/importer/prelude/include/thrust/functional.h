// What device code takes from Thrust. The algorithms are not modelled.
#pragma once
#pragma clang system_header
#include "../cuda/functional"

namespace thrust {
using std::pair, std::make_pair, cuda::std::tuple, cuda::std::make_tuple, cuda::std::get, std::swap, std::min, std::max;
using std::plus, std::minus, std::multiplies, std::divides, std::less, std::greater, std::equal_to;
using std::tie, cuda::minimum, cuda::maximum;
using std::logical_and, std::logical_or, std::less_equal, std::greater_equal, std::not_equal_to;
template <class _T> struct counting_iterator {
  _T __at;
  VYRE_STD explicit counting_iterator(_T at = 0) : __at(at) {}
  VYRE_STD _T operator*() const { return __at; }
  VYRE_STD _T operator[](long i) const { return __at + i; }
  VYRE_STD counting_iterator operator+(long i) const { return counting_iterator(__at + i); }
};
template <class _T> VYRE_STD auto make_counting_iterator(_T at) { return counting_iterator<_T>(at); }
template <class _T> struct device_ptr {
  _T *__at;
  VYRE_STD explicit device_ptr(_T *at = nullptr) : __at(at) {}
  VYRE_STD _T *get() const { return __at; }
  VYRE_STD _T &operator*() const { return *__at; }
  VYRE_STD _T &operator[](long i) const { return __at[i]; }
  VYRE_STD device_ptr operator+(long i) const { return device_ptr(__at + i); }
};
template <class _T> VYRE_STD _T *raw_pointer_cast(device_ptr<_T> pointer) { return pointer.get(); }
struct __vyre_policy {};
constexpr __vyre_policy seq, device;
#define VYRE_ALGORITHM(_R, name) template <class It, class... _A> VYRE(opaque) _R name(__vyre_policy, It, _A...);
VYRE_ALGORITHM(void, sort) VYRE_ALGORITHM(void, stable_sort) VYRE_ALGORITHM(void, sort_by_key)
VYRE_ALGORITHM(void, stable_sort_by_key) VYRE_ALGORITHM(void, fill) VYRE_ALGORITHM(void, sequence)
VYRE_ALGORITHM(void, reverse) VYRE_ALGORITHM(void, for_each) VYRE_ALGORITHM(void, copy) VYRE_ALGORITHM(void, transform)
VYRE_ALGORITHM(void, inclusive_scan) VYRE_ALGORITHM(void, exclusive_scan)
VYRE_ALGORITHM(It, lower_bound) VYRE_ALGORITHM(It, upper_bound) VYRE_ALGORITHM(It, find) VYRE_ALGORITHM(It, find_if)
VYRE_ALGORITHM(It, min_element) VYRE_ALGORITHM(It, max_element) VYRE_ALGORITHM(It, unique)
VYRE_ALGORITHM(bool, binary_search) VYRE_ALGORITHM(long, count) VYRE_ALGORITHM(long, count_if)
template <class _T> VYRE(opaque) std::remove_cv_t<_T> reduce(__vyre_policy, _T *, _T *);
template <class It, class _T, class... Combine> VYRE(opaque) _T reduce(__vyre_policy, It, It, _T, Combine...);
template <class _T> VYRE_FN long distance(_T *first, _T *last) { return last - first; }
template <class _T> VYRE_FN _T *raw_pointer_cast(_T *pointer) { return pointer; }
}
