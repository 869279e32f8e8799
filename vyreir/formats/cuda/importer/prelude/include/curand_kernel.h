// cuRAND's generators have their true sizes, so copying one is counted. The numbers are unknown.
#pragma once
#pragma clang system_header

#define VYRE_GENERATOR(name, ...) typedef struct curandState##name { __VA_ARGS__ } curandState##name##_t;
#define VYRE_SPARE_NORMALS int has_float, has_double; float spare_float; double spare_double;
VYRE_GENERATOR(XORWOW, unsigned d, v[5]; VYRE_SPARE_NORMALS)
VYRE_GENERATOR(MRG32k3a, unsigned s1[3], s2[3]; VYRE_SPARE_NORMALS)
VYRE_GENERATOR(Philox4_32_10, uint4 ctr, output; uint2 key; unsigned STATE; VYRE_SPARE_NORMALS)
VYRE_GENERATOR(Sobol32, unsigned i, x, c, direction_vectors[32];)
VYRE_GENERATOR(ScrambledSobol32, unsigned i, x, c, direction_vectors[32];)
VYRE_GENERATOR(Sobol64, unsigned long long i, x, c, direction_vectors[64];)
VYRE_GENERATOR(ScrambledSobol64, unsigned long long i, x, c, direction_vectors[64];)
typedef curandStateXORWOW curandState, curandState_t;
typedef unsigned curandDirectionVectors32_t[32];
typedef unsigned long long curandDirectionVectors64_t[64];

#define VYRE_DRAW(_T, name) template <class... _A> VYRE(opaque) _T name(_A...);
#define VYRE_DRAWS(name) \
  VYRE_DRAW(float, name) VYRE_DRAW(float2, name##2) VYRE_DRAW(float4, name##4) \
  VYRE_DRAW(double, name##_double) VYRE_DRAW(double2, name##2_double) VYRE_DRAW(double4, name##4_double)
VYRE_DRAWS(curand_uniform) VYRE_DRAWS(curand_normal) VYRE_DRAWS(curand_log_normal)
VYRE_DRAW(unsigned, curand) VYRE_DRAW(uint4, curand4) VYRE_DRAW(unsigned, curand_poisson) VYRE_DRAW(uint4, curand_poisson4)
VYRE(opaque) unsigned long long curand(curandStateSobol64 *), curand(curandStateScrambledSobol64 *);
VYRE_UNKNOWN uint4 curand_Philox4x32_10(uint4, uint2);
VYRE_DRAW(void, curand_init) VYRE_DRAW(void, skipahead) VYRE_DRAW(void, skipahead_sequence)
