"""WGSL's keywords and reserved words, and the built-in names that our shaders rely on."""

from vyreir.formats.wgsl.elementwise import FUNCTIONS

_KEYWORDS = """
    alias break case const const_assert continue continuing default diagnostic discard else enable
    false fn for if let loop override requires return struct switch true var while
"""
_RESERVED = """
    NULL Self abstract active alignas alignof as asm asm_fragment async attribute auto await become
    binding_array cast catch class co_await co_return co_yield coherent column_major common compile
    compile_fragment concept const_cast consteval constexpr constinit crate debugger decltype delete
    demote demote_to_helper do dynamic_cast enum explicit export extends extern external fallthrough
    filter final finally friend from fxgroup get goto groupshared highp impl implements import
    inline instanceof interface layout lowp macro macro_rules match mediump meta mod module move mut
    mutable namespace new nil noexcept noinline nointerpolation non_coherent noncoherent
    noperspective null nullptr of operator package packoffset partition pass patch pixelfragment
    precise precision premerge priv protected pub public readonly ref regardless register
    reinterpret_cast require resource restrict self set shared sizeof smooth snorm static
    static_assert static_cast std subroutine super target template this thread_local throw trait try
    type typedef typeid typename typeof union unless unorm unsafe unsized use using varying virtual
    volatile wgsl where with writeonly yield
"""
_BUILT_IN = """
    bool f16 f32 f64 i16 u16 i32 u32 i64 u64 vec2 vec3 vec4 array atomic ptr sampler function
    private workgroup uniform storage read write read_write bitcast select abs min max clamp fma
    sqrt pow trunc sign countLeadingZeros firstLeadingBit pack2x16float unpack2x16float
    workgroupBarrier storageBarrier atomicLoad atomicStore atomicAdd atomicMin atomicMax atomicAnd
    atomicOr atomicXor atomicExchange atomicCompareExchangeWeak subgroupBallot subgroupShuffle
"""
_WORDS = frozenset((_KEYWORDS + _RESERVED + _BUILT_IN).split()) | FUNCTIONS


def is_reserved(word: str) -> bool:
    return word in _WORDS
