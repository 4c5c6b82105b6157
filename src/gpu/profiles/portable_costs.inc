// The constants of the portable kernel's cost model, portable/cost.cpp. Fitted on an H200 with NVRTC
// 13.0, to 340 products in f16, f32 and f64, with `cp.async` and without.
// Those of f64 were fitted to 500 others.

// ---- The launch and device memory
// Microseconds for any launch, and the foreign kernel that follows it in the timings.
COST(launch, 2.28)
// Microseconds more when the grid fills the GPU.
COST(full_grid, 0.366)
// The share of the nominal bandwidth that device memory reaches. Set from an H100's times: on an
// H200 memory seldom binds this kernel, and a fit gives more than 1.
COST(memory_share_of_nominal, 0.95)
// The share of memory's time that the empty part of a last wave of blocks takes all the same.
COST(memory_tail, 0.441)

// ---- Arithmetic: its time over that at the profile's peak rate, apart from the loads below
// For FMA.
COST(fma_over_peak, 0.995)
// For matrix instructions.
COST(mma_over_peak, 0.563)
// For f64, by either.
COST(f64_over_peak, 0.935)
// The share of the fragments' and copies' costs, below, that f64's slow multiplies do not hide.
COST(f64_exposed_loads, 0.00403)
// The share of a last round's empty places that take their time all the same, with two blocks of
// f64 on an SM. Those end together, so the first SMs to finish take all that are left.
COST(f64_last_round, 0.605)
// The share added to a block's own time if no scheduler has a second warp of it to hide waits.
COST(lone_warp, 0.108)

// ---- Clocks for which an SM is busy
// For each byte of fragments that a warp loads from shared memory.
COST(per_fragment_byte, 0.00584)
// For each byte that `cp.async` copies in aligned vectors.
COST(per_aligned_byte, 0.00113)
// For each byte that passes through registers in aligned vectors.
COST(per_staged_byte, 0.0167)
// For each byte that is copied as aligned words, and then shifted.
COST(per_shifted_byte, 0.0323)
// More for each line that is shifted.
COST(per_shifted_line, 1.61)
// For each byte that is copied an element at a time.
COST(per_single_byte, 0.0418)
// In f64, for each byte of the stages that fill before the first multiply, and drain with checks.
COST(f64_per_byte_ahead, 0.00596)
// To start each warp.
COST(per_warp, 85.3)
// For each element of C that is stored in a vector.
COST(per_output_in_vectors, 0.135)
// For each of f64 that goes straight from its accumulator to C.
COST(f64_per_output_in_runs, 0.341)
// For each that is stored alone.
COST(per_single_output, 0.218)
// For each accumulator of each further slice of K among the warps.
COST(per_sliced_accumulator, 0.0985)
// For each byte of totals in local memory, at each fold.
COST(per_byte_folded_in_memory, 0.0515)
// For each quantised weight that is decoded in registers. Counted from the instructions.
COST(per_value_decoded_in_pairs, 0.03)
// For each that is decoded into shared memory. Counted from the instructions.
COST(per_value_decoded_singly, 0.08)

// ---- Clocks that a block waits
// From its start to its first multiply, and for its last store.
COST(block_latency, 933)
// For each byte of C, or of a slice's sums, to leave the SM.
COST(per_stored_byte, 0.0153)
// For each 32 bytes of K, from one matrix instruction to the next.
COST(per_32_bytes_of_k, 15.1)
// For a tile of K from device memory. Tiles that are in flight together share it.
COST(load_latency, 793)

// ---- Clocks for which an SM's path to L2 is busy
// For each byte.
COST(l2_per_byte, 0.00901)
// For each request, which brings up to 128 bytes of a line.
COST(l2_per_request, 0.784)
// More for each request where lines do not start on a sector of 32 bytes.
COST(l2_per_straddling_request, 1.28)
// The share by which all that grows with each block that reads the same lines at the same time.
COST(l2_per_reader, 0.000999)
// The factor on all that for f64.
COST(f64_in_l2, 1.1)

// ---- The second pass of split-K, as gemv_costs.inc describes it
COST(second_pass, 0.944)
COST(second_pass_per_slice, 0.0157)
COST(second_pass_per_mb, 0.15)
COST(second_pass_per_million_outputs, 33.2)
