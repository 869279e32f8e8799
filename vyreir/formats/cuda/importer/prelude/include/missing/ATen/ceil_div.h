// Apart from the rest, since an extension that does not include it may define the same names.
#pragma once
#pragma clang system_header

namespace at {
template <class _T> VYRE_STD _T ceil_div(_T a, _T b) { return (a + b - 1) / b; }
template <class _T> VYRE_STD _T round_up(_T a, _T b) { return ceil_div(a, b) * b; }
}
