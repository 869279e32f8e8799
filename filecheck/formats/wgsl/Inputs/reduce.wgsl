// Written by vyreir.

@group(0) @binding(0) var<storage, read> src: array<f32>;
@group(0) @binding(1) var<storage, read_write> dst: array<f32>;
var<workgroup> partial: array<f32, 256>;

// A typical dispatch is 2 x 1 x 1.
@compute @workgroup_size(256, 1, 1)
fn reduce_interleaved(
    @builtin(local_invocation_id) local_id: vec3<u32>,
    @builtin(global_invocation_id) global_id: vec3<u32>,
    @builtin(workgroup_id) workgroup_id: vec3<u32>) {
  let tid = local_id.x;
  var src_value = 0.0f;
  if (global_id.x < 512u) { src_value = src[global_id.x]; }
  partial[tid] = src_value;
  workgroupBarrier();
  for (var level = 0u; level < 8u; level++) {
    let step = 1u << level;
    let at = step * 2u * tid;
    if (at < 256u) {
      let partial_index = at + step;
      var partial_value = 0.0f;
      if (partial_index < 256u) { partial_value = partial[partial_index]; }
      partial[at] = partial[at] + partial_value;
    }
    workgroupBarrier();
  }
  if (tid == 0u) {
    let partial_value_2 = partial[0u];
    if (workgroup_id.x < 2u) {
      dst[workgroup_id.x] = partial_value_2;
    }
  }
}
