module attributes {gpu.container_module} {
  gpu.module @kernels {
    memref.global constant @w : memref<2xi32> = dense<[7, -2]> {alignment = 16}
    gpu.func @marked(
        %src: memref<64xi32> {vyre.name = "src", vyre.type = "si32", vyre.slot = 2, vyre.access = "read_only", vyre.attributes = {align = 8, source_align = 4}},
        %bias: memref<1xi32> {vyre.name = "bias", vyre.type = "si32", vyre.slot = 0, vyre.access = "read_only"},
        %dst: memref<64xi32> {vyre.name = "dst", vyre.type = "si32", vyre.slot = 1, vyre.access = "write_only"},
        %count: memref<1xi32> {vyre.name = "count", vyre.type = "ui32", vyre.slot = 5, vyre.access = "read_write"},
        %no_bias: i1 {vyre.name = "no bias", vyre.default = false, vyre.null_of = "bias"})
      workgroup(
        %tile: memref<4x8xi32, #gpu.address_space<workgroup>> {llvm.align = 16, vyre.name = "tile", vyre.type = "si32", vyre.slot = 3, vyre.access = "read_write", vyre.attributes = {source_name = "s"}})
      kernel attributes {known_block_size = array<i32: 32, 1, 1>, vyre.grid = array<i64: 2, 1, 1>, vyre.may_fuse, vyre.fixed_workgroup} {
      %c0_i32 = arith.constant 0 : i32
      %c1_i32 = arith.constant 1 : i32
      %c8_i32 = arith.constant 8 : i32
      %false = arith.constant false
      %c64 = arith.constant 64 : index
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %w = memref.get_global @w : memref<2xi32> {vyre.name = "w", vyre.type = "si32", vyre.slot = 4, vyre.access = "read_only", vyre.space = "constant", vyre.attributes = {variable = "w"}}
      %0 = gpu.thread_id x
      %t = arith.index_cast %0 : index to i32
      %2 = gpu.global_id x
      %g = arith.index_cast %2 : index to i32
      scf.if %no_bias {
        %4 = arith.extui %c8_i32 : i32 to i64
        gpu.printf "trap code %llu\0A" {vyre.trap_code}, %4 : i64
        cf.assert %false, "no bias"
      }
      %row = arith.divui %t, %c8_i32 : i32
      %column = arith.remui %t, %c8_i32 : i32
      %7 = arith.index_castui %g : i32 to index
      %9 = arith.cmpi ult, %7, %c64 : index
      %8 = scf.if %9 -> (i32) {
        %10 = memref.load %src[%7] {vyre.cache_hint = "cg"} : memref<64xi32>
        scf.yield %10 : i32
      } else {
        scf.yield %c0_i32 : i32
      }
      %11 = arith.index_castui %row : i32 to index
      %12 = arith.index_castui %column : i32 to index
      memref.store %8, %tile[%11, %12] : memref<4x8xi32, #gpu.address_space<workgroup>>
      gpu.barrier
      %13 = arith.index_castui %row : i32 to index
      %y = memref.load %tile[%13, %c0] : memref<4x8xi32, #gpu.address_space<workgroup>>
      %k = memref.load %w[%c1] : memref<2xi32>
      %16 = memref.extract_aligned_pointer_as_index %bias : memref<1xi32> -> index
      %17 = arith.index_cast %16 : index to i64
      %18 = arith.index_cast %c0 : index to i64
      %19 = llvm.inttoptr %17 : i64 to !llvm.ptr
      %20 = llvm.getelementptr %19[%18] : (!llvm.ptr, i64) -> !llvm.ptr, i32
      %shift = llvm.load volatile %20 {alignment = 4} : !llvm.ptr -> i32
      %scaled = arith.muli %y, %k : i32
      %z = arith.addi %scaled, %shift : i32
      %24 = arith.index_castui %g : i32 to index
      %25 = arith.cmpi ult, %24, %c64 : index
      scf.if %25 {
        memref.store %z, %dst[%24] {vyre.cache_hint = "wt"} : memref<64xi32>
      }
      llvm.fence syncscope("block") seq_cst
      %26 = memref.generic_atomic_rmw %count[%c0] : memref<1xi32> {
      ^bb0(%current: i32):
        %27 = arith.addi %current, %c1_i32 : i32
        memref.atomic_yield %27 : i32
      } {vyre.memory_scope = "system"}
      gpu.return
    }
  }
}
