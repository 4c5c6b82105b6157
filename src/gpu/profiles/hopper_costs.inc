// The constants of the Hopper kernel's cost model, hopper/cost.cpp.
// Fitted on an H200 with NVRTC 13.0, with a foreign kernel between calls; docs/tuning.md has the
// commands. `cold_start`, `crowding`, the other `cold_` constants and `memory_loss_when_idle` matter
// mostly back to back, and are set by hand from such calls.

// ---- Device memory
// The share of the nominal bandwidth that reads reach.
COST(read_share_of_nominal, 0.894)
// The extra cost, over its reading, of an operand that both halves of L2 must hold.
COST(shared_over_read, 0.0426)
// The same, on top, where its readers are in multicast clusters that share the other operand.
COST(drifting_over_read, 0.662)
// The share of bandwidth lost, times the share of SMs that have no block.
COST(memory_loss_when_idle, 0.08)
// The time to write a byte of C, over that to read a byte.
COST(write_over_read, 1.17)

// ---- The second pass of split-K
// Microseconds to launch it.
COST(second_pass, 0.634)
// Microseconds for each slice that it adds up.
COST(second_pass_per_slice, 0.00701)
// Microseconds for each MB of partial sums that it reads.
COST(second_pass_per_mb, 0.248)
// Microseconds for each million elements of C, with eight threads on each.
COST(second_pass_per_million_outputs, 90.7)

// ---- Repacking an operand for TMA
// Microseconds to launch the copy.
COST(repack, 1.48)
// Its time, over that of only reading the operand.
COST(repack_over_stream, 1.23)
// The same for the repacked bytes that leave L2 before they are used.
COST(repack_spill_over_stream, 0.956)

// ---- The launch, and the pipeline's start and end
// Microseconds for any launch, and the foreign kernel that follows it in the timings.
COST(launch, 2.18)
// Microseconds more when no SM has room to start a block beside the previous kernel's.
COST(cold_start, 0.12)
// Microseconds more then for each stage, whose barriers must be set up.
COST(cold_per_stage, 0.01)
// Microseconds for each consumer warpgroup of a block.
COST(per_consumer, 0.165)
// The share added to an SM's time when a full grid starts early and its blocks pile up.
COST(crowding, 0.223)
// Microseconds for each block that reads the same L2 lines as another, and so queues.
COST(per_reader, 0.00111)
// Microseconds for each doubling of a multicast cluster.
COST(per_multicast_doubling, 0.000697)
// Microseconds that a full grid's clusters wait, on a cold start, for all their SMs.
COST(cold_cluster, 0.0585)
// The steps of K after which loads and MMAs are halfway to overlapping fully.
COST(settling_steps, 2.15)
// The steps of K that are left when the last load has arrived.
COST(draining_steps, 0.00949)
// The share added to an SM's time by a second resident block.
COST(second_block, 0.047)
// The share added to an SM's time by a third consumer warpgroup.
COST(third_consumer, 0.0458)
// Microseconds for each block of a split-K cluster, when the grid fills the GPU.
COST(per_slice_when_full, 0.0325)
// Microseconds to schedule one block on every SM.
COST(per_block_per_sm, 0.371)

// ---- One step, which is one tile of K
// Microseconds of `wgmma` for each column of the tile and each 64 rows.
COST(mma_per_column, 0.00118)
// The least microseconds of a step, which bound a narrow tile.
COST(step, 0.139)
// Microseconds for each consumer and doubling of the cluster, to release a stage in every block.
COST(step_per_multicast_doubling, 0.0049)
// Microseconds to refill a stage, which the stages in flight share.
COST(load_latency, 0.376)
// Steps more that a refill takes, since it waits behind earlier loads.
COST(load_latency_over_step, 0.0363)
// Microseconds more for each doubling of the cluster, whose slowest block sets the pace.
COST(load_latency_per_multicast_doubling, 0.0348)
// Microseconds for TMA to request a 128-byte line of a tile.
COST(load_per_line, 0.000231)
// The same for a shorter line.
COST(load_per_narrow_line, 0.000319)
// Microseconds more for a line along K that spans two cache lines.
COST(load_per_line_crossing, 0.000687)
// The same for a line along M or N.
COST(load_per_mn_line_crossing, 0.000616)
// Microseconds more for a line that starts inside a 32-byte sector.
COST(load_per_line_off_sector, 0.000581)
// Microseconds for an SM to receive a kB of a tile.
COST(receive_per_kb, 0.00541)
// The same for each kB that short lines leave unfilled.
COST(receive_per_missing_kb, 0.000451)
// The share of TMA's requests' time that the receiving SM spends too.
COST(receive_over_load, 0.00387)
// Microseconds for each kB that passes through shared memory.
COST(shared_per_kb, 0.000443)
// Microseconds for L2 to serve an MB.
COST(l2_per_mb, 0.00144)
// Microseconds more for an MB, over the square root of the count of blocks that read it.
COST(l2_per_unshared_mb, 0.0577)
// Microseconds more for an MB that blocks of different split-K clusters share.
COST(l2_per_sliced_mb, 0.0244)
// L2's time for the requests of all SMs, over one SM's time to make its own.
COST(l2_over_load, 0.785)
// Microseconds of waiting for device memory, in each turn of the ring of stages.
COST(memory_latency, 1.2)
// Microseconds that one consumer by itself takes to decode a step of 4-bit weights.
COST(decode, 0.29)
// The same for each of an SM's consumers, where they hide each other's waits.
COST(decode_per_consumer, 0.174)
// The time to decode 8 bits, over that for 4.
COST(decode_8_over_4, 1.35)
// The same for a compact format. Not fitted: they have 1.1 to 2.1 times the instructions.
COST(decode_compact_over_4, 1.7)
// Microseconds of `wgmma` on decoded weights, for each column of the tile and each 64 rows.
COST(decoded_mma_per_column, 0.00216)
// Microseconds for each column, to add a step's sums to f32 accumulators.
COST(promote_per_column, 0.00105)
// Microseconds of the SM for each kB that threads copy 4 bytes at a time.
COST(pairs_per_kb, 0.0293)
// The same of one block's latency.
COST(pairs_alone_per_kb, 0.0185)
// Microseconds of latency in a step that shifts lines in shared memory.
COST(realign, 0.00253)
// Microseconds of latency more for each kB that one consumer shifts.
COST(realign_per_kb_per_consumer, 0.026)
// Microseconds that each shifted kB takes from the MMAs.
COST(realign_per_kb, 0.0251)

// ---- One tile of C
// Microseconds to start and finish a tile.
COST(job, 0.608)
// Microseconds more for each of its columns and each 64 rows.
COST(job_per_column, 0.000105)
// The time of a tile's store while loads are running, over that of the last tile's.
COST(store_amid_over_last, 0.843)
// The same where TMA stores the tile.
COST(boxes_amid_over_last, 0.343)
// Microseconds for each column of a store that is staged through shared memory.
COST(store_per_column, 0.00393)
// The share that each further consumer adds to a store.
COST(store_second_consumer, 0.297)
// Microseconds for each kB stored.
COST(store_per_kb, 0.000242)
// Microseconds more for each kB, when C's rows do not start on cache lines.
COST(store_off_line_per_kb, 0.00011)
// Microseconds for each column of a store straight from registers.
COST(store_direct_per_column, 0.00549)
// The same where C is transposed.
COST(store_direct_transposed_per_column, 0.00553)
// Microseconds more for each staged column, when rows do not start on 16 bytes.
COST(store_unaligned_per_column, 0.00529)
// The same when they start on 4 bytes, and go in pairs of elements.
COST(store_pairs_per_column, 0.00706)
// The same when they start on 16 bytes but not on a 32-byte sector.
COST(store_off_sector_per_column, 0.000747)
// Microseconds for each column from registers, when rows do not start on 16 bytes.
COST(store_direct_unaligned_per_column, 0.00798)
// Microseconds more for each staged column, where C is transposed.
COST(store_transposed_per_column, 0.00161)
// Microseconds of memory's time for a million sectors that are written in part.
COST(partial_sectors_per_million, 7.7)
// Microseconds more for those of the last wave, which nothing hides.
COST(partial_sectors_per_million_in_a_wave, 0.264)
// Microseconds for a split-K cluster to add up its slices.
COST(cluster_sum, 0.104)
// Microseconds more for each slice.
COST(cluster_sum_per_slice, 0.0263)
// Microseconds more for each kB of accumulators that a block receives.
COST(cluster_sum_per_kb, 0.0258)
// Microseconds more if they go to the stages, which must first be free in every block.
COST(cluster_barrier, 0.193)
