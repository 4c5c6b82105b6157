// Hopper's barriers, clusters and TMA. Shared memory goes by its 32-bit address.
#pragma once

#include "gpu/device/dialect.h"

namespace tilemul::gpu {

struct alignas(128) TensorMap {
  u64 opaque[16];
};

// True in one lane of a converged warp. Unlike a test of the lane's index, this lets the compiler
// keep that lane's work in uniform registers.
TM_FUNCTION bool elect_one() {
  u32 elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}"
               : "=r"(elected));
  return elected != 0;
}

// `threadIdx.x`, read anew. What depends on it cannot be hoisted out of a loop, where it would
// hold registers that the accumulators need.
TM_FUNCTION u32 thread_now() {
  u32 thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

TM_FUNCTION u32 rank_in_cluster() {
  u32 rank;
  asm volatile("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The same place in another block of the cluster.
TM_FUNCTION u32 in_block(u32 address, u32 rank) {
  u32 remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// A barrier in shared memory that counts arrivals and bytes. Its phases alternate in parity.
struct Barrier {
  u32 address;

  TM_FUNCTION void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  TM_FUNCTION void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  TM_FUNCTION void arrive_in_block(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                 : "memory");
  }

  TM_FUNCTION void arrive_and_expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  // Arrives when this thread's calls of `start_partial_copy` so far have landed.
  TM_FUNCTION void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  // Waits for the phase of that parity to end. After 2^26 tries, which take seconds, a store to
  // address 0 ends the kernel, so a bug cannot hang the device. With `trap`, the compiler ignores
  // `claim_registers` and spills.
  TM_FUNCTION void wait(u32 parity) const {
    asm volatile(
        "{\n"
        ".reg .pred p;\n"
        ".reg .u32 tries;\n"
        "mov.u32 tries, 0;\n"
        "AGAIN:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
        "@p bra DONE;\n"
        "add.u32 tries, tries, 1;\n"
        "setp.eq.u32 p, tries, 0x4000000;\n"
        "@p st.volatile.global.u32 [%2], tries;\n"
        "bra AGAIN;\n"
        "DONE:\n"
        "}" ::"r"(address),
        "r"(parity), "l"(u64{0})
        : "memory");
  }
};

// Makes initialised barriers visible to TMA and, after a cluster barrier, to its
// blocks.
TM_FUNCTION void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Makes this thread's stores to shared memory visible to `wgmma` and TMA.
TM_FUNCTION void publish_to_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The two halves of the cluster's barrier. They order no memory by themselves. Threads that have
// exited count as arrived.
TM_FUNCTION void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TM_FUNCTION void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A barrier of the whole block, which its warps may reach at different places in the code.
TM_FUNCTION void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

// A barrier of the block's first `threads` threads.
template <int threads>
TM_FUNCTION void sync_first() {
  asm volatile("bar.sync 1, %0;" ::"n"(threads) : "memory");
}

// The same, and whether any of them passed true.
template <int threads>
TM_FUNCTION bool any_of_first(bool value) {
  u32 any;
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.u32 p, %1, 0;\nbar.red.or.pred p, 1, %2, p;\nselp.u32 %0, 1, 0, "
      "p;\n}"
      : "=r"(any)
      : "r"(u32{value}), "n"(threads)
      : "memory");
  return any != 0;
}

// Barriers from 2 on, at which one warpgroup waits for another.
TM_FUNCTION void await_warpgroup(int barrier) {
  asm volatile("bar.sync %0, 256;" ::"r"(2 + barrier) : "memory");
}

TM_FUNCTION void signal_warpgroup(int barrier) {
  asm volatile("bar.arrive %0, 256;" ::"r"(2 + barrier) : "memory");
}

template <int count>
TM_FUNCTION void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
TM_FUNCTION void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

// Where a box starts in a tensor map, innermost first.
struct Coordinates {
  int x;
  int y;
  int z;
};

TM_FUNCTION void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Copies a box to shared memory, with zeros outside the tensor, and counts its bytes at `done`.
// It takes no cache policy: "evict_first" gains nothing, and "evict_normal" takes 1024^3 from 6 to
// 9 us.
TM_FUNCTION void load_box(u32 to, const TensorMap& map, Coordinates at, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(done.address)
      : "memory");
}

// The same, to each block of the cluster whose rank is set in `blocks`.
TM_FUNCTION void load_box_to_blocks(u32 to, const TensorMap& map, Coordinates at, Barrier done,
                                    u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(done.address), "h"(blocks)
      : "memory");
}

// Starts to copy a box from shared memory, but for what lies outside the tensor.
TM_FUNCTION void store_box(const TensorMap& map, Coordinates at, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(from)
      : "memory");
}

// Returns when this thread's calls of `store_box` have read their shared memory.
TM_FUNCTION void await_stored_boxes() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

TM_FUNCTION void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A predicated store. Given an `if`, the compiler branches around it and the load that feeds it.
TM_FUNCTION void store_word_if(bool wanted, void* to, Vector<u32, 4> word) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.u32 p, %0, 0;\n@p st.global.v4.b32 [%1], {%2, %3, %4, %5};\n}" ::
          "r"(u32{wanted}),
      "l"(to), "r"(word.at[0]), "r"(word.at[1]), "r"(word.at[2]), "r"(word.at[3]));
}

TM_FUNCTION void store_pair_if(bool wanted, void* to, u32 pair) {
  asm volatile(
      "{\n.reg .pred p;\nsetp.ne.u32 p, %0, 0;\n@p st.global.b32 [%1], %2;\n}" ::"r"(u32{wanted}),
      "l"(to), "r"(pair));
}

// Stores four 8 x 8 matrices of 16-bit values. Lane 8i + r gives the address of matrix i's row r.
template <bool transposed>
TM_FUNCTION void store_matrices(u32 row, const u32* matrices) {
  if constexpr (transposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(matrices[0]), "r"(matrices[1]), "r"(matrices[2]), "r"(matrices[3])
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(matrices[0]), "r"(matrices[1]), "r"(matrices[2]), "r"(matrices[3])
                 : "memory");
  }
}

// Stores 4, 8 or 16 bytes to another block's shared memory, and counts them at a barrier of that
// block. The sender need not outlast the store.
template <class T>
TM_FUNCTION void send_to_block(u32 to, T value, u32 barrier) {
  const auto words = bit_cast<Array<u32, sizeof(T) / 4>>(value);
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0  // It has no `st.async`.
  for (u32 i = 0; i < sizeof(T) / 4; ++i)
    asm volatile("st.shared::cluster.b32 [%0], %1;" ::"r"(to + 4 * i), "r"(words.at[i]) : "memory");
  asm volatile(
      "fence.acq_rel.cluster;\n"
      "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;" ::"r"(barrier),
      "n"(sizeof(T))
      : "memory");
#else
#define TM_SEND(form, ...)                                                                       \
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes" form ", [%1];" ::"r"(to), \
               "r"(barrier), __VA_ARGS__                                                         \
               : "memory")
  if constexpr (sizeof(T) == 16) {
    TM_SEND(".v4.b32 [%0], {%2, %3, %4, %5}", "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]),
            "r"(words.at[3]));
  } else if constexpr (sizeof(T) == 8) {
    TM_SEND(".v2.b32 [%0], {%2, %3}", "r"(words.at[0]), "r"(words.at[1]));
  } else {
    TM_SEND(".b32 [%0], %2", "r"(words.at[0]));
  }
#undef TM_SEND
#endif
}

}  // namespace tilemul::gpu
