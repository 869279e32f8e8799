// REQUIRES: libclang
// RUN: vyre-opt %s --block 32 | FileCheck %s

// The load that `&&` guards stays under its guard.
// CHECK-LABEL: @guarded
// CHECK:       [[INSIDE:%[^ ]+]] = vyre.cmp lt
// CHECK-NEXT:  vyre.if [[INSIDE]] -> (i1) {
// CHECK-NEXT:  vyre.load %p
__global__ void guarded(int *p, unsigned n)
{
    if (threadIdx.x < n && p[threadIdx.x] > 0)
        p[threadIdx.x] = 0;
}

// A `for` cannot be left early, so a loop with a `break` is a `vyre.loop`.
// CHECK-LABEL: @search
// CHECK:       [[FOUND:%[^ ]+]] = vyre.loop
// CHECK:       vyre.store [[FOUND]], %p
__global__ void search(int *p, int n)
{
    int i = 0;
    for (; i < n; i++)
        if (p[i] == 7)
            break;
    *p = i;
}

// Only the array that is indexed at run time needs memory.
// CHECK-LABEL: @locals
// CHECK-NEXT:  vyre.binding "p"
// CHECK-NEXT:  vyre.binding "indexed" slot 1 private read_write : memref<2xsi32>
// CHECK-NEXT:  vyre.const
__global__ void locals(int *p)
{
    int fixed[2] = {p[0], p[1]}, indexed[2] = {fixed[1], fixed[0]};
    *p = indexed[threadIdx.x & 1];
}
