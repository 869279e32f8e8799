"""
The helper functions that are the same in every shader, by name.

`@@` stands for a helper's own name, and it is written after those that it calls. WGSL lets a
compiler assume that no float is infinite or NaN, so whatever must notice one looks at its bits.
"""

LIBRARY = {
    "exact": """
        // `zero` is 0, but the compiler cannot know that, so it cannot fuse or reorder across this.
        fn @@(x: f32, zero: u32) -> f32 {
          return bitcast<f32>(bitcast<u32>(x) + zero);
        }""",
    "from_bits": """
        fn @@(bits: u32) -> f32 {
          return bitcast<f32>(bits);
        }""",
    "magnitude": """
        fn @@(x: f32) -> u32 {
          return bitcast<u32>(x) & 0x7FFFFFFFu;
        }""",
    "is_nan": """
        fn @@(x: f32) -> bool {
          return vyre_magnitude(x) > 0x7F800000u;
        }""",
    "is_inf": """
        fn @@(x: f32) -> bool {
          return vyre_magnitude(x) == 0x7F800000u;
        }""",
    "is_finite": """
        fn @@(x: f32) -> bool {
          return vyre_magnitude(x) < 0x7F800000u;
        }""",
    "flush": """
        fn @@(x: f32) -> f32 {
          let bits = bitcast<u32>(x);
          let kept = select(bits, bits & 0x80000000u, (bits & 0x7F800000u) == 0u);
          return bitcast<f32>(select(kept, 0x7FC00000u, vyre_is_nan(x)));
        }""",
    "flush_f16": """
        fn @@(x: f16) -> f16 {
          let wide = vyre_flush(f32(x));
          return f16(select(wide, vyre_copysign(0.0f, wide), vyre_magnitude(wide) < 0x38800000u));
        }""",
    "neg": """
        fn @@(x: f32) -> f32 {
          return bitcast<f32>(bitcast<u32>(x) ^ 0x80000000u);
        }""",
    "copysign": """
        fn @@(size: f32, signed_like: f32) -> f32 {
          return bitcast<f32>(vyre_magnitude(size) | (bitcast<u32>(signed_like) & 0x80000000u));
        }""",
    "order": """
        // Rises with the float, and puts -0 below +0.
        fn @@(x: f32) -> i32 {
          return bitcast<i32>(x) ^ ((bitcast<i32>(x) >> 31u) & 0x7FFFFFFFi);
        }""",
    "min": """
        fn @@(a: f32, b: f32) -> f32 {
          let is_less = vyre_order(a) < vyre_order(b);
          return select(b, a, vyre_is_nan(b) | (is_less & !vyre_is_nan(a)));
        }""",
    "max": """
        fn @@(a: f32, b: f32) -> f32 {
          let is_greater = vyre_order(a) > vyre_order(b);
          return select(b, a, vyre_is_nan(b) | (is_greater & !vyre_is_nan(a)));
        }""",
    "round": """
        fn @@(x: f32) -> f32 {
          let whole = trunc(x);
          let away = vyre_is_finite(x) & (abs(x - whole) >= 0.5f);
          return select(whole, whole + vyre_copysign(1.0f, x), away);
        }""",
    "pow": """
        fn @@(x: f32, y: f32) -> f32 {
          if (vyre_magnitude(y) == 0u || bitcast<u32>(x) == 0x3F800000u) { return 1.0f; }
          let is_whole = trunc(y) == y;
          let has_no_root = x < 0.0f && vyre_is_finite(x) && !is_whole;
          if (vyre_is_nan(x) || vyre_is_nan(y) || has_no_root) {
            return vyre_from_bits(0x7FC00000u);
          }
          var size = pow(abs(x), y);
          if (abs(x) == 1.0f) {
            size = 1.0f;
          } else if (x == 0.0f || vyre_is_inf(x) || vyre_is_inf(y)) {
            size = vyre_from_bits(select(0u, 0x7F800000u, (abs(x) < 1.0f) == (y < 0.0f)));
          }
          let is_odd = is_whole && trunc(y * 0.5f) != y * 0.5f;
          return select(size, vyre_copysign(size, x), is_odd);
        }""",
    "to_u32": """
        fn @@(x: f32) -> u32 {
          let whole = select(u32(clamp(x, 0.0f, 4294967040.0f)), 0xFFFFFFFFu, x >= 4294967296.0f);
          return select(whole, 0u, vyre_is_nan(x));
        }""",
    "to_i32": """
        fn @@(x: f32) -> i32 {
          let inside = i32(clamp(x, -2147483648.0f, 2147483520.0f));
          return select(select(inside, 0x7FFFFFFFi, x >= 2147483648.0f), 0i, vyre_is_nan(x));
        }""",
    "div_u32": """
        fn @@(a: u32, b: u32) -> u32 {
          return select(a / b, 0xFFFFFFFFu, b == 0u);
        }""",
    "div_i32": """
        fn @@(a: i32, b: i32) -> i32 {
          return select(a / b, -1i, b == 0i);
        }""",
    "rem_i32": """
        // Vulkan leaves `%` undefined for negative operands.
        fn @@(a: i32, b: i32) -> i32 {
          return select(a - a / b * b, 0i, b == 0i);
        }""",
    "rotl_u32": """
        fn @@(a: u32, count: u32) -> u32 {
          return (a << (count & 31u)) | (a >> ((0u - count) & 31u));
        }""",
    "rotr_u32": """
        fn @@(a: u32, count: u32) -> u32 {
          return (a >> (count & 31u)) | (a << ((0u - count) & 31u));
        }""",
    "mul_high_u32": """
        fn @@(a: u32, b: u32) -> u32 {
          let middle = (a >> 16u) * (b & 0xFFFFu) + (((a & 0xFFFFu) * (b & 0xFFFFu)) >> 16u);
          let other = (a & 0xFFFFu) * (b >> 16u) + (middle & 0xFFFFu);
          return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (other >> 16u);
        }""",
    "mul_high_i32": """
        fn @@(a: i32, b: i32) -> i32 {
          return i32(vyre_mul_high_u32(u32(a), u32(b))) - ((a >> 31u) & b) - ((b >> 31u) & a);
        }""",
    "next_u32": """
        fn @@(i: u32, stride: u32, end: u32) -> u32 {
          return select(end, i + stride, end - i > stride);
        }""",
    "next_i32": """
        fn @@(i: i32, stride: i32, end: i32) -> i32 {
          return select(end, i + stride, u32(end - i) > u32(stride));
        }""",
    "Wide": """
        // The size of a float, as (high * 2^32 + low) * 2^scale.
        struct @@ { high: u32, low: u32, scale: i32 }""",
    "widen": """
        // For a finite number that is not zero. Its top bit becomes bit 23 of `low`.
        fn @@(x: f32) -> vyre_Wide {
          let exponent = vyre_magnitude(x) >> 23u;
          let digits = (bitcast<u32>(x) & 0x7FFFFFu) | select(0x800000u, 0u, exponent == 0u);
          let shift = countLeadingZeros(digits) - 8u;
          return vyre_Wide(0u, digits << shift, i32(max(exponent, 1u)) - 150i - i32(shift));
        }""",
    "rescale": """
        // Any bits that fall off the end set the last bit, which keeps a later rounding right.
        fn @@(x: vyre_Wide, scale: i32) -> vyre_Wide {
          let shift = u32(abs(scale - x.scale));
          let part = shift & 31u;
          let rest = 31u - part;
          if (scale <= x.scale) {
            if (shift >= 32u) { return vyre_Wide(x.low << part, 0u, scale); }
            return vyre_Wide((x.high << part) | ((x.low >> 1u) >> rest), x.low << part, scale);
          }
          if (shift >= 64u) { return vyre_Wide(0u, u32((x.high | x.low) != 0u), scale); }
          let carried = (x.high << 1u) << rest;
          if (shift >= 32u) {
            return vyre_Wide(0u, (x.high >> part) | u32((carried | x.low) != 0u), scale);
          }
          let lost = u32(((x.low << 1u) << rest) != 0u);
          return vyre_Wide(x.high >> part, carried | (x.low >> part) | lost, scale);
        }""",
    "narrow": """
        // Rounds to nearest even.
        fn @@(x: vyre_Wide, sign_bit: u32) -> f32 {
          if ((x.high | x.low) == 0u) { return bitcast<f32>(sign_bit); }
          let top = select(32u + firstLeadingBit(x.high), firstLeadingBit(x.low), x.high == 0u);
          let scale = max(x.scale + i32(top) - 23i, -149i);
          let quarters = vyre_rescale(x, scale - 2i).low;
          let digits = (quarters + 1u + ((quarters >> 2u) & 1u)) >> 2u;
          let bits = (u32(min(scale + 149i, 255i)) << 23u) + digits;
          return bitcast<f32>(sign_bit | min(bits, 0x7F800000u));
        }""",
    "fma": """
        // WGSL's own `fma` may round twice. Set this where it is known not to.
        override vyre_fma_is_fused: bool = false;

        fn @@(a: f32, b: f32, c: f32) -> f32 {
          let has_zero = vyre_magnitude(a) == 0u || vyre_magnitude(b) == 0u;
          if (vyre_fma_is_fused || has_zero || !vyre_is_finite(a) || !vyre_is_finite(b)) {
            return fma(a, b, c);
          }
          if (!vyre_is_finite(c)) { return c; }
          let x = vyre_widen(a);
          let y = vyre_widen(b);
          var p = vyre_Wide(vyre_mul_high_u32(x.low, y.low), x.low * y.low, x.scale + y.scale);
          var sign_bit = (bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u;
          if (vyre_magnitude(c) != 0u) {
            var q = vyre_widen(c);
            let scale = max(p.scale - 14i, q.scale - 38i);
            p = vyre_rescale(p, scale);
            q = vyre_rescale(q, scale);
            if (sign_bit != (bitcast<u32>(c) & 0x80000000u)) {
              q = vyre_Wide(~q.high + u32(q.low == 0u), 0u - q.low, scale);
            }
            let low = p.low + q.low;
            p = vyre_Wide(p.high + q.high + u32(low < p.low), low, scale);
            if (p.high >= 0x80000000u) {
              p = vyre_Wide(~p.high + u32(low == 0u), 0u - low, scale);
              sign_bit ^= 0x80000000u;
            }
            sign_bit = select(sign_bit, 0u, (p.high | p.low) == 0u);
          }
          return vyre_narrow(p, sign_bit);
        }""",
    "fma_f16": """
        // The product is exact. The sum is rounded to odd, so that rounding it again does no harm.
        fn @@(a: f32, b: f32, c: f32, zero: u32) -> f32 {
          let product = vyre_exact(a * b, zero);
          let total = vyre_exact(product + c, zero);
          let part = vyre_exact(total - product, zero);
          let first = vyre_exact(product - vyre_exact(total - part, zero), zero);
          let lost = vyre_exact(first + vyre_exact(c - part, zero), zero);
          if (!vyre_is_finite(total) || lost == 0.0f) { return total; }
          return bitcast<f32>((bitcast<u32>(total) - u32((lost < 0.0f) != (total < 0.0f))) | 1u);
        }""",
    "rem": """
        // WGSL's `%` rounds; this is exact.
        fn @@(a: f32, b: f32) -> f32 {
          if (!vyre_is_finite(a) || vyre_is_nan(b) || vyre_magnitude(b) == 0u) {
            return vyre_from_bits(0x7FC00000u);
          }
          if (vyre_magnitude(a) < vyre_magnitude(b)) { return a; }
          let x = vyre_widen(a);
          let y = vyre_widen(b);
          var left = x.low % y.low;
          for (var gap = x.scale - y.scale; gap > 0i; gap -= 8i) {
            left = (left << u32(min(gap, 8i))) % y.low;
          }
          return vyre_narrow(vyre_Wide(0u, left, y.scale), bitcast<u32>(a) & 0x80000000u);
        }""",
    "is_active": """
        fn @@(lanes: vec4<u32>, lane: u32) -> bool {
          return lane < 128u && ((lanes[(lane >> 5u) & 3u] >> (lane & 31u)) & 1u) != 0u;
        }""",
}
