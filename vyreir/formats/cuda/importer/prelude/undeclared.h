// Declares the functions that `repairs.py` finds undeclared. As in old C, each gives an `int`.
#pragma clang system_header
#define VYRE_UNDECLARED(name) \
  inline namespace __vyre_ { template <class... _A> VYRE(opaque.undeclared) int name(_A &&...); }
__VYRE_UNDECLARED
