// Transposes a 64x64 matrix through a 32x32 tile. Reading the tile by columns conflicts 32 ways.
#row = affine_map<(tile, offset) -> (tile * 32 + offset)>
!tile = memref<32x32xf32, #gpu.address_space<workgroup>>

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @transpose(%src: memref<64x64xf32>, %dst: memref<64x64xf32>)
        workgroup(%tile: !tile) kernel {
      %tx = gpu.thread_id x
      %ty = gpu.thread_id y
      %bx = gpu.block_id x
      %by = gpu.block_id y
      %src_row = affine.apply #row(%by, %ty)
      %src_col = affine.apply #row(%bx, %tx)
      %value = memref.load %src[%src_row, %src_col] : memref<64x64xf32>
      memref.store %value, %tile[%ty, %tx] : !tile
      gpu.barrier
      %dst_row = affine.apply #row(%bx, %ty)
      %dst_col = affine.apply #row(%by, %tx)
      %moved = memref.load %tile[%tx, %ty] : !tile
      memref.store %moved, %dst[%dst_row, %dst_col] : memref<64x64xf32>
      gpu.return
    }
  }

  func.func @main(%src: memref<64x64xf32>, %dst: memref<64x64xf32>) {
    %c1 = arith.constant 1 : index
    %c2 = arith.constant 2 : index
    %c32 = arith.constant 32 : index
    gpu.launch_func @kernels::@transpose blocks in (%c2, %c2, %c1) threads in (%c32, %c32, %c1)
        args(%src : memref<64x64xf32>, %dst : memref<64x64xf32>)
    return
  }
}
